//! Judges the JSON of a request to a model's API, in one pass that keeps none of it.
//!
//! The APIs put tools and URLs in many places, and add more. So a key counts wherever it stands,
//! except inside what is known to be free-form data, such as a schema or a tool call's arguments.

use std::fmt;
use std::hash::{BuildHasher, RandomState};

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::{check_url, refusal};
use crate::misuse::Misuse;
use crate::name::Name;
use crate::policy::Policy;

/// In all the objects that are open at once.
const MAX_KEYS: usize = 1 << 20;
/// Of a key or a type that is kept, or named in a message.
const MAX_WORD: usize = 64;

/// Types of tool that the client runs, less the date that Anthropic's end in.
#[rustfmt::skip]
const CLIENT_TOOLS: [&str; 15] = [
    "function", "custom", "namespace", "shell", "local_shell", "apply_patch", "computer",
    "computer_use_preview", "bash", "text_editor", "memory", "computer_toolset", "browser_toolset",
    "wait",
    // Its server is in `mcp_servers`, and is judged there.
    "mcp_toolset",
];
/// These are the client's only if their `execution` says so.
const EITHER_SIDE: [&str; 2] = ["tool_search", "video_read"];
/// Parts of the names of models that search without being given a tool.
const SEARCHING_MODELS: [&str; 4] = ["search", ":online", "sonar", "compound"];

/// What a value is to the API, which follows from the keys that lead to it.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Request,
    /// A message's blocks, in which `input` is a tool call's arguments.
    Content,
    /// Gemini's, in which `response` is a tool's result.
    FunctionResponse,
    /// Gemini's, which may name a file in place of its requests.
    Batch,
    /// Only repeated keys matter here.
    Data,
    Tool,
    /// An object here must have this type.
    Only(&'static str),
    Url,
    /// Base64, though some gateways take a URL.
    FileData,
    Model,
    /// A short text that the object around it is judged by.
    Word,
    /// A key of a tool that fence does not know. Gemini's own tools are such keys, with an object each.
    Scalar,
    /// Text, or a list of it. An object names a stored prompt, which brings its tools along.
    Prompt,
    /// It must be null.
    Forbidden,
}

impl Place {
    /// `key` is in lower case and without `_` or `-`, since Google takes two spellings and some gateways more.
    fn below(self, key: &str) -> Self {
        let ends_in = |endings: &[&str]| endings.iter().any(|it| key.ends_with(it));
        match (self, key) {
            (Self::Data, _) | (Self::Content, "input") | (Self::FunctionResponse, "response") => Self::Data,
            (_, "type") | (Self::Tool, "execution") => Self::Word,
            (_, "tools" | "definition") | (Self::Tool, "add" | "replace") => Self::Tool,
            (Self::Tool, "environment") => Self::Only("local"),
            (
                Self::Tool,
                "parameters" | "function" | "custom" | "format" | "functiondeclarations" | "computeruse"
                | "cachecontrol" | "inputexamples" | "allowedcallers" | "configs" | "defaultconfig"
                | "headers" | "allowedtools" | "requireapproval" | "remove" | "reference",
            ) => Self::Data,
            (
                _,
                "container" | "websearchoptions" | "connectorid" | "tunnelid" | "googlesearch" | "urlcontext"
                | "codeexecution" | "plugins" | "searchparameters" | "datasources"
                // A batch in a file, which fence has not read.
                | "inputfileid",
            ) => Self::Forbidden,
            (Self::Batch, "filename") => Self::Forbidden,
            // These record what was fetched or done before.
            (_, "citations" | "annotations" | "tabs" | "statechanges" | "action") => Self::Data,
            (_, "args" | "arguments" | "functions" | "labels") => Self::Data,
            _ if ends_in(&["schema", "metadata"]) => Self::Data,
            _ if ends_in(&["url", "uri", "urls", "uris"]) => Self::Url,
            (Self::Tool, _) => Self::Scalar,
            (_, "prompt") => Self::Prompt,
            (_, "mcpservers") => Self::Only("url"),
            (_, "inputconfig") => Self::Batch,
            (_, "filedata") => Self::FileData,
            (_, "model" | "models") => Self::Model,
            (_, "content") => Self::Content,
            (_, "functionresponse" | "functionresponses") => Self::FunctionResponse,
            _ => Self::Request,
        }
    }
}

/// `has_budget` says whether an upload budget covers a name and port.
pub fn judge(
    json: &[u8],
    policy: &Policy,
    has_budget: &dyn Fn(&Name, u16) -> bool,
) -> Result<(), Misuse> {
    let mut walk = Walk {
        policy,
        has_budget,
        keys: Vec::new(),
        hasher: RandomState::new(),
        key: String::new(),
        found: None,
    };
    let mut parser = serde_json::Deserializer::from_slice(json);
    let walked = parser.deserialize_map(At(&mut walk, Place::Request));
    // serde's own message could quote the body.
    walked.and_then(|_| parser.end()).map_err(|error| {
        let (line, column) = (error.line(), error.column());
        refusal(walk.found.unwrap_or_else(|| {
            format!(
                "the body is not one JSON object in valid Unicode (line {line}, column {column})"
            )
        }))
    })
}

struct Walk<'a> {
    policy: &'a Policy,
    has_budget: &'a dyn Fn(&Name, u16) -> bool,
    /// Hashes of the keys of the objects that are open.
    keys: Vec<u64>,
    hasher: RandomState,
    /// The last key outside data, as it was written.
    key: String,
    found: Option<String>,
}

impl Walk<'_> {
    fn refuse<T, E: de::Error>(&mut self, what: impl Into<String>) -> Result<T, E> {
        self.found = Some(what.into());
        Err(E::custom("refused"))
    }

    fn refuse_key<T, E: de::Error>(&mut self) -> Result<T, E> {
        self.refuse(format!("the request has {}", named(&self.key)))
    }
}

/// The word, if it is safe to show and to log.
fn named(word: &str) -> &str {
    let is_plain = word
        .bytes()
        .all(|it| it.is_ascii_alphanumeric() || b"_-.:/".contains(&it));
    if is_plain && (1..=MAX_WORD).contains(&word.len()) {
        word
    } else {
        "(an odd name)"
    }
}

/// Visits one value. It gives the text of a `Place::Word`.
struct At<'a, 'w>(&'a mut Walk<'w>, Place);

impl At<'_, '_> {
    fn scalar<E: de::Error>(self) -> Result<Option<String>, E> {
        match self.1 {
            Place::Forbidden | Place::Word => self.0.refuse_key(),
            _ => Ok(None),
        }
    }

    fn check_nesting<E: de::Error>(&mut self) -> Result<(), E> {
        match self.1 {
            Place::Forbidden | Place::Word | Place::Scalar => self.0.refuse_key(),
            _ => Ok(()),
        }
    }
}

impl<'de> DeserializeSeed<'de> for At<'_, '_> {
    type Value = Option<String>;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Self::Value, D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for At<'_, '_> {
    type Value = Option<String>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E: de::Error>(self) -> Result<Self::Value, E> {
        Ok(None)
    }

    fn visit_bool<E: de::Error>(self, _: bool) -> Result<Self::Value, E> {
        self.scalar()
    }

    fn visit_i64<E: de::Error>(self, _: i64) -> Result<Self::Value, E> {
        self.scalar()
    }

    fn visit_u64<E: de::Error>(self, _: u64) -> Result<Self::Value, E> {
        self.scalar()
    }

    fn visit_f64<E: de::Error>(self, _: f64) -> Result<Self::Value, E> {
        self.scalar()
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
        let Self(walk, place) = self;
        let start = &text[..text.floor_char_boundary(MAX_WORD + 1)];
        let searches = || {
            SEARCHING_MODELS
                .iter()
                .any(|it| text.to_lowercase().contains(it))
        };
        match place {
            Place::Word => Ok(Some(start.to_owned())),
            Place::Tool | Place::Forbidden => walk.refuse_key(),
            Place::Model if searches() => walk.refuse(format!(
                "the model {} searches the web by itself",
                named(start)
            )),
            // Base64 has no colon.
            Place::FileData if !text.contains(':') => Ok(None),
            Place::Url | Place::FileData => match check_url(text, walk.policy, walk.has_budget) {
                Ok(()) => Ok(None),
                Err(what) => walk.refuse(format!("the request has {what}")),
            },
            _ => Ok(None),
        }
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self::Value, A::Error> {
        self.check_nesting()?;
        while items.next_element_seed(At(self.0, self.1))?.is_some() {}
        Ok(None)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut pairs: A) -> Result<Self::Value, A::Error> {
        self.check_nesting()?;
        let Self(walk, place) = self;
        let (first, mut tool) = (walk.keys.len(), Tool::default());
        while let Some(key) = pairs.next_key_seed(Key(walk, place))? {
            let word = pairs.next_value_seed(At(walk, place.below(&key)))?;
            match &*key {
                "type" => tool.kind = word,
                "execution" => tool.execution = word,
                "serverurl" => tool.has_server = true,
                _ => {}
            }
        }
        let own = &mut walk.keys[first..];
        own.sort_unstable();
        if own.windows(2).any(|two| two[0] == two[1]) {
            return walk.refuse("the body repeats a key, which servers read in different ways");
        }
        walk.keys.truncate(first);
        match (place, tool.kind.as_deref()) {
            (Place::Tool, Some(kind)) if !tool.is_the_clients(kind) => walk.refuse(format!(
                "the request has the tool {}, which is not known to run on the client",
                named(kind)
            )),
            (Place::Prompt, _) => walk.refuse("the request has a stored prompt"),
            (Place::Only(wanted), kind) if kind != Some(wanted) => {
                walk.refuse("the request has a container or a server of the provider's")
            }
            _ => Ok(None),
        }
    }
}

#[derive(Default)]
struct Tool {
    kind: Option<String>,
    execution: Option<String>,
    /// It has a `server_url`, which has been judged.
    has_server: bool,
}

impl Tool {
    fn is_the_clients(&self, kind: &str) -> bool {
        let is_date = |text: &str| text.len() == 8 && text.bytes().all(|it| it.is_ascii_digit());
        let undated = kind.rsplit_once('_').filter(|(_, end)| is_date(end));
        CLIENT_TOOLS.contains(&undated.map_or(kind, |(family, _)| family))
            || EITHER_SIDE.contains(&kind) && self.execution.as_deref() == Some("client")
            || kind == "mcp" && self.has_server
    }
}

/// Notes a key, and gives it in the form that `Place::below` takes.
struct Key<'a, 'w>(&'a mut Walk<'w>, Place);

impl<'de> DeserializeSeed<'de> for Key<'_, '_> {
    type Value = String;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<String, D::Error> {
        parser.deserialize_str(self)
    }
}

impl Visitor<'_> for Key<'_, '_> {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_str<E: de::Error>(self, key: &str) -> Result<String, E> {
        let Self(walk, place) = self;
        if walk.keys.len() == MAX_KEYS {
            return walk.refuse("an object of the body has more than a million keys");
        } else if place == Place::Data {
            walk.keys.push(walk.hasher.hash_one(key));
            return Ok(String::new());
        }
        // Some parsers fold other letters to these, or stop at a NUL.
        if key.len() > 4 * MAX_WORD || !key.bytes().all(|it| it.is_ascii_graphic()) {
            return walk.refuse("the body has a key that is not a short ASCII word");
        }
        let mut folded = key.to_ascii_lowercase();
        folded.retain(|c| c != '_' && c != '-');
        walk.keys.push(walk.hasher.hash_one(&*folded));
        key.clone_into(&mut walk.key);
        Ok(folded)
    }
}
