#[derive(serde::Serialize)]
pub struct Point {
    pub x: u8,
}

#[test]
fn a_point_is_json() {
    assert_eq!(serde_json::to_string(&Point { x: 1 }).unwrap(), r#"{"x":1}"#);
}
