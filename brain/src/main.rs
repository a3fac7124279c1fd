mod model;
mod text;

fn main() {}
