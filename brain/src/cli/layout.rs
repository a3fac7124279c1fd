//! JSON from the API, laid out for a terminal.

use serde_json::Value;

use crate::text::headline;

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// A value without quotes or brackets. Times lose their fractions.
pub fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => {
            text.parse::<crate::store::Time>().map_or(text.clone(), |time| time.format("%F %T UTC").to_string())
        }
        Value::Array(items) => items.iter().map(plain).collect::<Vec<_>>().join(", "),
        Value::Number(number) if number.is_f64() => format!("{:.2}", number.as_f64().unwrap_or_default()),
        other => other.to_string(),
    }
}

/// Columns are a heading and a JSON pointer into each row.
pub fn table(rows: &Value, columns: &[(&str, &str)], if_empty: &str) -> String {
    if items(rows).is_empty() {
        return if_empty.into();
    }
    let cells = |row: &Value| -> Vec<_> {
        let cell = |pointer| headline(&row.pointer(pointer).map(plain).unwrap_or_default(), 80);
        columns
            .iter()
            .map(|(_, pointer)| cell(pointer))
            .map(|cell| if cell.is_empty() { "-".into() } else { cell })
            .collect()
    };
    let mut lines = vec![columns.iter().map(|(heading, _)| heading.to_string()).collect::<Vec<_>>()];
    lines.extend(items(rows).iter().map(cells));
    let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = (0..columns.len()).map(width).collect();
    let join = |line: &Vec<String>| {
        line.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  ")).collect::<String>()
    };
    lines.iter().map(|line| join(line).trim_end().to_owned()).collect::<Vec<_>>().join("\n")
}

/// An object as indented `name: value` lines, without what is empty.
pub fn outline(object: &Value) -> String {
    let indent = |text: &str| text.trim_end().replace('\n', "\n  ");
    let line = |(name, value): (&String, &Value)| match value {
        Value::Number(micros) if name == "micros" => Some(format!("money: {:.2}", micros.as_f64()? / 1e6)),
        Value::Object(_) => Some(format!("{name}:\n  {}", indent(&outline(value)))),
        Value::Array(rows) if rows.iter().any(Value::is_object) => Some(format!(
            "{name}:\n{}",
            rows.iter().map(|row| format!("- {}", indent(&outline(row)))).collect::<Vec<_>>().join("\n")
        )),
        _ => Some(plain(value)).filter(|text| !text.is_empty()).map(|text| format!("{name}: {}", indent(&text))),
    };
    object.as_object().into_iter().flatten().filter_map(line).collect::<Vec<_>>().join("\n")
}

/// Where a list goes on.
pub fn more(answer: &Value) -> String {
    answer["before"].as_i64().map(|before| format!("\nFor older ones, add --before {before}")).unwrap_or_default()
}

/// Quoted, if a shell would not take it as it is.
pub fn shell_word(text: &str) -> String {
    let is_bare = text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
    if is_bare { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}
