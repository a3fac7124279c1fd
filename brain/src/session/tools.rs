//! A role's tools are the variants of one enum. Its doc comments are what the model reads.

use schemars::{JsonSchema, Schema, generate::SchemaSettings, transform::RecursiveTransform};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::log::Log;
use crate::{
    error::{Error, Result},
    model::{Call, Tool},
    text::{self, clip},
};

pub fn describe<T: JsonSchema>() -> Vec<Tool> {
    // Small servers turn a schema into a grammar, and strict ones refuse what they do not know.
    let plain = RecursiveTransform(|schema: &mut Schema| {
        for noise in ["format", "default", "minimum", "maximum"] {
            schema.remove(noise);
        }
        if let Some(Value::Array(types)) = schema.get("type") {
            schema.insert("type".into(), types[0].clone());
        }
        if let Some(Value::Array(words)) = schema.get_mut("enum") {
            words.retain(Value::is_string);
        }
        match schema.get("description").and_then(Value::as_str).map(|text| text.replace('\n', " ")) {
            Some(text) if !text.is_empty() => schema.insert("description".into(), text.into()),
            _ => schema.remove("description"),
        };
    });
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true).with_transform(plain);
    let schema = settings.into_generator().into_root_schema_for::<T>();
    let variants = schema.get("oneOf").and_then(Value::as_array).expect("tools are an enum of structs");
    let tool = |variant: &Value| {
        let (name, parameters) = variant["properties"].as_object()?.iter().next()?;
        let description = variant["description"].as_str()?.into();
        Some(Tool { name: name.clone(), description, parameters: parameters.clone() })
    };
    variants.iter().map(|variant| tool(variant).expect("every tool has a doc comment")).collect()
}

/// Only a call that parses whole is run.
pub fn parse<T: DeserializeOwned>(call: &Call, log: &Log) -> Result<T> {
    let name = clip(&call.name, 60);
    let mut arguments: Value = text::parse_json(call.arguments.as_bytes()).map_err(|error| {
        Error::Refused(if log.last_reply().is_some_and(|reply| reply.cut) {
            format!("`{name}` was not run: your reply hit the token limit inside its arguments. Send less at a time")
        } else {
            format!("`{name}` was not run: its arguments are not JSON ({error}). Call it again")
        })
    })?;
    if let Value::Object(fields) = &mut arguments {
        fields.retain(|_, value| !value.is_null());
    }
    serde_path_to_error::deserialize(json!({ &call.name: arguments })).map_err(|error| {
        let problem =
            error.to_string().replace("variant", if error.path().iter().count() == 0 { "tool" } else { "value" });
        Error::Refused(format!("`{name}` was not run: {}", clip(&problem, 500)))
    })
}

/// Models often send an empty string for an argument that they mean to leave out.
pub fn given(argument: &Option<text::Text>) -> Option<&str> {
    argument.as_deref().map(str::trim).filter(|text| !text.is_empty())
}
