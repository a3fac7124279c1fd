//! Registers the API's routes, and derives the OpenAPI document from their handlers' types. The role that it states
//! comes from the extractor that enforces it.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::State,
    handler::Handler,
    http::{Method, StatusCode},
    routing::{get, on},
};
use schemars::{JsonSchema, SchemaGenerator, generate::SchemaSettings};
use serde_json::{Value, json};

use super::{
    Accepted, Failure, Problem,
    extract::{Body, Caller, Id, Operator, Person, Query, Unscoped},
};
use crate::brain::Brain;

pub struct Api {
    router: Router<Arc<Brain>>,
    paths: Value,
    schemas: SchemaGenerator,
}

impl Api {
    pub fn new() -> Self {
        let settings = SchemaSettings::draft2020_12().with(|it| it.definitions_path = "/components/schemas".into());
        Self { router: Router::new(), paths: json!({}), schemas: settings.into_generator() }
    }

    /// `route` is a method and a path, such as `GET /api/tickets`.
    pub fn route<H, Axum: 'static, Arguments>(mut self, route: &str, summary: &str, handler: H) -> Self
    where
        H: Handler<Axum, Arc<Brain>> + Endpoint<Arguments>,
    {
        let (method, path) = route.split_once(' ').expect("a method and a path");
        let words = route.split(|c: char| !c.is_alphanumeric()).filter(|word| !["", "api"].contains(word));
        let json = json!({
            "operationId": Vec::from_iter(words).join("_").to_lowercase(),
            "summary": summary,
            "security": [],
            "parameters": [],
        });
        let mut operation = Operation { json, path, schemas: &mut self.schemas };
        H::describe(&mut operation);
        operation.answers::<Problem>("default", "What happened, and what to do about it");
        self.paths[path][method.to_lowercase()] = operation.json;
        let method = method.parse::<Method>().ok().and_then(|it| it.try_into().ok()).expect("a common method");
        self.router = self.router.route(path, on(method, handler));
        self
    }

    pub fn finish(mut self) -> Router<Arc<Brain>> {
        let document = json!({
            "openapi": "3.1.0",
            "info": {"title": "Manyhands", "version": env!("CARGO_PKG_VERSION")},
            "paths": self.paths,
            "components": {
                "schemas": self.schemas.take_definitions(true),
                "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            },
        });
        let document = bytes::Bytes::from(document.to_string());
        self.router.route("/api/openapi.json", get(async move || ([("content-type", "application/json")], document)))
    }
}

pub struct Operation<'a> {
    pub json: Value,
    path: &'a str,
    schemas: &'a mut SchemaGenerator,
}

impl Operation<'_> {
    fn parameter(&mut self, place: &str, name: &str, required: bool, mut schema: Value) {
        // What is optional is left out of a URL, and never written as null.
        if let Some(Value::Array(choices)) = schema.get_mut("anyOf") {
            choices.retain(|choice| choice["type"] != "null");
        }
        if let Some(Value::Array(types)) = schema.get_mut("type") {
            types.retain(|name| name != "null");
        }
        let parameter = json!({"in": place, "name": name, "required": required, "schema": schema});
        self.json["parameters"].as_array_mut().expect("a list").push(parameter);
    }

    fn needs(&mut self, role: &str) {
        self.json["security"] = json!([{"token": []}]);
        self.json["x-role"] = role.into();
        let space = json!({"type": "string", "description": "Another space that the caller may enter"});
        self.parameter("query", "space", false, space);
    }

    fn content<T: JsonSchema>(&mut self) -> Value {
        json!({"application/json": {"schema": self.schemas.subschema_for::<T>()}})
    }

    fn answers<T: JsonSchema>(&mut self, status: &str, description: &str) {
        self.json["responses"][status] = json!({"description": description, "content": self.content::<T>()});
    }
}

/// What an extractor or an answer adds to its operation.
pub trait Described {
    fn describe(_: &mut Operation) {}
}

impl<S> Described for State<S> {}

impl Described for axum::http::HeaderMap {}

impl Described for Caller {
    fn describe(operation: &mut Operation) {
        operation.needs("source");
    }
}

impl Described for Person {
    fn describe(operation: &mut Operation) {
        operation.needs("member");
    }
}

impl Described for Operator {
    fn describe(operation: &mut Operation) {
        operation.needs("operator");
    }
}

impl Described for Unscoped {
    fn describe(operation: &mut Operation) {
        operation.needs("unscoped operator");
    }
}

impl<T: JsonSchema> Described for Id<T> {
    fn describe(operation: &mut Operation) {
        let name = operation.path.split(['{', '}']).nth(1).expect("the path has a parameter");
        let schema = operation.schemas.subschema_for::<T>();
        operation.parameter("path", name, true, schema.into());
    }
}

impl<T: JsonSchema> Described for Query<T> {
    fn describe(operation: &mut Operation) {
        let schema = Value::from(T::json_schema(operation.schemas));
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            let required = schema["required"].as_array().is_some_and(|names| names.iter().any(|it| it == name));
            operation.parameter("query", name, required, field.clone());
        }
    }
}

impl<T: JsonSchema> Described for Body<T> {
    fn describe(operation: &mut Operation) {
        operation.json["requestBody"] = json!({"required": true, "content": operation.content::<T>()});
    }
}

impl<T: JsonSchema> Described for Json<T> {
    fn describe(operation: &mut Operation) {
        operation.answers::<T>(StatusCode::OK.as_str(), "Done");
    }
}

impl<T: JsonSchema> Described for Accepted<T> {
    fn describe(operation: &mut Operation) {
        operation.answers::<T>(StatusCode::ACCEPTED.as_str(), "Stored, and dealt with from here on");
    }
}

/// An answer with headers.
impl<T: Described> Described for (axum::http::HeaderMap, T) {
    fn describe(operation: &mut Operation) {
        T::describe(operation);
    }
}

pub trait Endpoint<Arguments> {
    fn describe(operation: &mut Operation);
}

macro_rules! endpoint {
    ($($argument:ident),*) => {
        impl<F, Work, Output: Described, $($argument: Described),*> Endpoint<($($argument,)*)> for F
        where
            F: Fn($($argument),*) -> Work,
            Work: Future<Output = Result<Output, Failure>>,
        {
            fn describe(operation: &mut Operation) {
                $($argument::describe(operation);)*
                Output::describe(operation);
            }
        }
    };
}

endpoint!(A, B);
endpoint!(A, B, C);
endpoint!(A, B, C, D);
endpoint!(A, B, C, D, E);
