//! The keys as a JSON Schema, for editors.

use serde_json::{Map, Value, json};

use super::entries::{ENV, HOME, HOMES, MOUNT, PASSTHROUGH};
use super::keys::{self, Shape};
use super::{OWN_KEYS, VERSION};

pub fn schema() -> String {
    let mut root = json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "fence Agentfile",
        "type": "object",
        "additionalProperties": false,
        "patternProperties": { format!("^{OWN_KEYS}"): true },
    });
    for key in keys::all() {
        let (section, name) = key.parts();
        let mut parent = &mut root;
        if !section.is_empty() {
            parent = &mut parent["properties"][section];
            parent["type"] = json!(["object", "null"]);
            parent["additionalProperties"] = false.into();
        }
        parent["properties"][name] = of(&key.shape);
        parent["properties"][name]["description"] = key.about.into();
    }
    // Whether serde_json keeps the order of insertion depends on who else uses it.
    root.sort_all_objects();
    format!("{root:#}\n")
}

fn of(shape: &Shape) -> Value {
    let (text, flag) = (json!({ "type": "string" }), json!({ "type": "boolean" }));
    let scalar = json!({ "type": ["string", "number", "boolean", "null"] });
    let map = json!({ "type": "object", "additionalProperties": scalar });
    let list = |entry: Value| json!({ "type": "array", "items": { "anyOf": [text, entry] } });
    match shape {
        Shape::Version => json!({ "const": VERSION }),
        Shape::Flag => flag,
        Shape::Text => text,
        Shape::Amount => json!({ "type": ["string", "number"] }),
        Shape::OneOf(words) => json!({ "enum": words }),
        Shape::Texts => json!({ "type": ["array", "string", "null"], "items": scalar }),
        Shape::Ports => json!({ "type": ["array", "string", "number", "null"], "items": scalar }),
        Shape::Env => json!({ "anyOf": [list(object(ENV, [&text, &scalar])), map] }),
        Shape::Passthrough => json!({ "anyOf": [list(object(PASSTHROUGH, [&text, &flag])), text] }),
        Shape::Mounts => {
            json!({ "anyOf": [list(object(MOUNT, [&text, &text, &flag, &flag])), text] })
        }
        Shape::Home => json!({ "anyOf": [{ "enum": HOMES }, object(HOME, [&text])] }),
        Shape::Labels => json!({ "anyOf": [map, { "type": "array", "items": text }] }),
    }
}

/// The first field is the one that an entry must have.
fn object<const N: usize>(names: [&str; N], shapes: [&Value; N]) -> Value {
    let fields: Map<_, _> = names
        .iter()
        .zip(shapes)
        .map(|(name, shape)| (name.to_string(), shape.clone()))
        .collect();
    json!({ "type": "object", "additionalProperties": false, "required": [names[0]], "properties": fields })
}
