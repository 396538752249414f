//! Reads a manifest.

use saphyr_parser::{Event, Parser, ScalarStyle};
use serde_json::{Map, Value};

pub fn documents(text: &str) -> Vec<Value> {
    let mut open = vec![Vec::new()];
    for event in Parser::new_from_str(text) {
        let value = match event.unwrap().0 {
            Event::SequenceStart(..) | Event::MappingStart(..) => {
                open.push(Vec::new());
                continue;
            }
            Event::Scalar(text, ScalarStyle::Plain, ..) => {
                serde_json::from_str(&text).unwrap_or(text.into())
            }
            Event::Scalar(text, ..) => text.into(),
            Event::SequenceEnd => Value::Array(open.pop().unwrap()),
            Event::MappingEnd => {
                let items = open.pop().unwrap();
                let pair = |it: &[Value]| (it[0].as_str().unwrap().to_owned(), it[1].clone());
                Value::Object(items.chunks(2).map(pair).collect::<Map<_, _>>())
            }
            _ => continue,
        };
        open.last_mut().unwrap().push(value);
    }
    open.pop().unwrap()
}
