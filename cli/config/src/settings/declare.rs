//! The parts that a setting is declared with, in `table.rs`.

use std::collections::BTreeMap;

use super::Settings;
use super::agentfile::{Reader, Shape};
use super::flags::Given;
use super::grants::{Grader, Trust};
use crate::problem::Problem;
use crate::yaml::Node;

type FromKey<T> = Box<dyn Fn(&mut Reader<'_>, &Node) -> T + Send + Sync>;
type FromFlag<T> = Box<dyn Fn(&mut Given<'_>) -> T + Send + Sync>;
type Parse<T> = fn(&str) -> Result<T, Problem>;
type Merge = Box<dyn Fn(&mut Settings, &Settings) + Send + Sync>;
type Check = Box<dyn Fn(&str) -> Result<(), Problem> + Send + Sync>;

/// One entry of the table, whose field in `Settings` is a `T`.
pub struct Declared<T> {
    pub written: Vec<Written<T>>,
    /// Joins a later layer's value to the earlier ones.
    pub merge: fn(&mut T, T),
    /// What it means for trust when a project's file sets it.
    pub trust: Trust<T>,
}

/// An entry with its type put away, so that all of them fit in one list.
pub struct Setting {
    pub name: &'static str,
    pub keys: Vec<Key>,
    pub flags: Vec<(Flag, FromFlag<()>)>,
    pub merge: Merge,
    pub grade: Box<dyn Fn(&mut Grader<'_>) + Send + Sync>,
    pub is_given: Box<dyn Fn(&Settings) -> bool + Send + Sync>,
}

pub struct Key {
    /// With a dot after its section, if it has one.
    pub path: &'static str,
    pub shape: Shape,
    pub about: &'static str,
    pub read: FromKey<()>,
}

/// All that a command-line parser has to know of a flag.
#[derive(Default)]
pub struct Flag {
    /// With its dashes.
    pub name: &'static str,
    pub short: Option<char>,
    pub section: Section,
    pub help: &'static str,
    pub value_name: &'static str,
    pub takes: Takes,
    pub repeats: bool,
    pub delimiter: Option<char>,
    pub conflicts_with: Option<&'static str>,
    pub overrides: Option<&'static str>,
}

/// The heading that a flag has in the help.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Section {
    #[default]
    Network,
    Files,
    Sandbox,
}

/// What the parser itself refuses, as a mistake of usage. Any other is reported with the files' mistakes.
#[derive(Default)]
pub enum Takes {
    #[default]
    Nothing,
    /// Words, each with its help.
    OneOf(Vec<(&'static str, &'static str)>),
    Checked(Check),
    /// Also for a value that may hold a password, which the parser's error would repeat.
    Text,
    Path,
    Bytes,
}

/// A key, a flag or both, and how their text becomes a `T`.
pub struct Written<T> {
    shape: Shape,
    from_key: FromKey<T>,
    from_flag: Option<FromFlag<T>>,
    key: Option<(&'static str, &'static str)>,
    flag: Flag,
}

/// The type of a field: an `Option`, which leaves `None` to the earlier layers, or a collection.
pub trait Field: Clone + Default + Send + Sync + 'static {
    const REPEATS: bool = true;
    fn is_given(&self) -> bool;
}

impl<T: Clone + Send + Sync + 'static> Field for Option<T> {
    const REPEATS: bool = false;
    fn is_given(&self) -> bool {
        self.is_some()
    }
}

impl<T: Clone + Send + Sync + 'static> Field for Vec<T> {
    fn is_given(&self) -> bool {
        !self.is_empty()
    }
}

impl Field for BTreeMap<String, String> {
    fn is_given(&self) -> bool {
        !self.is_empty()
    }
}

pub fn later_wins<T>(earlier: &mut Option<T>, later: Option<T>) {
    *earlier = later.or(earlier.take());
}

pub fn adds_up<T: IntoIterator + Extend<T::Item>>(earlier: &mut T, later: T) {
    earlier.extend(later);
}

/// As `adds_up`, but an item replaces an earlier one that has the same `id`.
pub fn replaces<T, I: PartialEq>(earlier: &mut Vec<T>, later: Vec<T>, id: fn(&T) -> I) {
    for new in later {
        earlier.retain(|old| id(old) != id(&new));
        earlier.push(new);
    }
}

/// A type with a reader of its own. `or_flag` lets a flag take it too.
pub fn custom<T: Field>(
    shape: Shape,
    read: impl Fn(&mut Reader<'_>, &Node) -> T + Send + Sync + 'static,
) -> Written<T> {
    Written {
        shape,
        from_key: Box::new(read),
        from_flag: None,
        key: None,
        flag: Flag::default(),
    }
}

pub fn boolean() -> Written<Option<bool>> {
    custom(Shape::Flag, |reader, node| reader.flag(node))
}

/// One value, which `parse` reads for the key and the flag alike.
pub fn one<T: Clone + Send + Sync + 'static>(shape: Shape, parse: Parse<T>) -> Written<Option<T>> {
    custom(shape, move |reader, node| reader.parsed(node, parse))
        .or_flag(checked(parse), move |flag| flag.parsed(parse).pop())
}

/// As `one`, for a list. `gather` makes the field of its items.
pub fn many<I: 'static, T: Field>(
    shape: Shape,
    parse: Parse<I>,
    gather: fn(Vec<I>) -> T,
) -> Written<T> {
    custom(shape, move |reader, node| gather(reader.each(node, parse)))
        .or_flag(checked(parse), move |flag| gather(flag.parsed(parse)))
        .with(|flag| flag.repeats = true)
}

/// Each word, with its value and its help.
pub fn choice<T: Copy + Send + Sync>(
    all: &'static [(&'static str, T, &'static str)],
) -> Written<Option<T>> {
    let words: Vec<_> = all.iter().map(|it| it.0).collect();
    let takes = Takes::OneOf(all.iter().map(|it| (it.0, it.2)).collect());
    custom(Shape::OneOf(words.clone()), move |reader, node| {
        Some(all[reader.choice(node, &words)?].1)
    })
    .or_flag(takes, move |flag| {
        Some(
            all.iter()
                .find(|it| flag.values.last().is_some_and(|word| word == it.0))?
                .1,
        )
    })
}

pub fn checked<T: 'static>(parse: Parse<T>) -> Takes {
    Takes::Checked(Box::new(move |text| parse(text).map(drop)))
}

impl<T: Field> Written<T> {
    pub fn or_flag(
        mut self,
        takes: Takes,
        read: impl Fn(&mut Given<'_>) -> T + Send + Sync + 'static,
    ) -> Self {
        (self.flag.takes, self.flag.repeats) = (takes, T::REPEATS);
        self.from_flag = Some(Box::new(read));
        self
    }

    /// `about` goes into the JSON Schema.
    pub fn key(mut self, path: &'static str, about: &'static str) -> Self {
        self.key = Some((path, about));
        self
    }

    /// `usage` is the flag and the name of its value, as in `--allow RULE`.
    pub fn flag(mut self, section: Section, usage: &'static str, help: &'static str) -> Self {
        assert!(
            self.from_flag.is_some(),
            "{usage} has a type that no flag takes"
        );
        (self.flag.name, self.flag.value_name) = usage.split_once(' ').unwrap_or((usage, ""));
        (self.flag.section, self.flag.help) = (section, help);
        self
    }

    /// A flag that takes no value, and sets this one.
    pub fn switch(
        self,
        section: Section,
        name: &'static str,
        value: T,
        help: &'static str,
    ) -> Self {
        self.or_flag(Takes::Nothing, move |_| value.clone())
            .flag(section, name, help)
    }

    pub fn with(mut self, change: impl FnOnce(&mut Flag)) -> Self {
        change(&mut self.flag);
        self
    }
}

impl<T: Field> Declared<T> {
    pub fn at(
        self,
        name: &'static str,
        get: fn(&Settings) -> &T,
        field: fn(&mut Settings) -> &mut T,
    ) -> Setting {
        let Self {
            written,
            merge,
            trust,
        } = self;
        let (mut keys, mut flags) = (Vec::new(), Vec::new());
        for Written {
            shape,
            from_key,
            from_flag,
            key,
            flag,
        } in written
        {
            let read: FromKey<()> = Box::new(move |reader, node| {
                let value = from_key(reader, node);
                merge(field(reader.settings()), value);
            });
            keys.extend(key.map(|(path, about)| Key {
                path,
                shape,
                about,
                read,
            }));
            if let Some(from_flag) = from_flag.filter(|_| !flag.name.is_empty()) {
                let read: FromFlag<()> = Box::new(move |given| {
                    let value = from_flag(given);
                    merge(field(&mut given.layer.settings), value);
                });
                flags.push((flag, read));
            }
        }
        Setting {
            name,
            keys,
            flags,
            merge: Box::new(move |earlier, later| merge(field(earlier), get(later).clone())),
            grade: Box::new(move |grader| trust(grader, get(grader.project), get(grader.user))),
            is_given: Box::new(move |settings| get(settings).is_given()),
        }
    }
}

/// Makes `Settings` and `TABLE` of entries `FIELD: TYPE [= DEFAULT] => { the fields of Declared }`.
/// With a default, a method of the field's name gives the value in force.
macro_rules! settings {
    ($($(#[$doc:meta])* $field:ident: $outer:ident$(<$($inner:ty),+>)? $(= $default:expr)? => { $($declared:tt)* })+) => {
        #[derive(Clone, Default)]
        pub struct Settings {
            $($(#[$doc])* pub $field: $outer$(<$($inner),+>)?,)+
        }

        impl Settings {
            $(settings!(@default $field [$($($inner),+)?] $($default)?);)+
        }

        pub static TABLE: std::sync::LazyLock<Vec<Setting>> = std::sync::LazyLock::new(|| {
            vec![$(
                Declared::<$outer$(<$($inner),+>)?> { $($declared)* }.at(stringify!($field), |it| &it.$field, |it| &mut it.$field)
            ),+]
        });
    };
    (@default $field:ident $type:tt) => {};
    (@default $field:ident [$type:ty] $default:expr) => {
        pub fn $field(&self) -> $type {
            Clone::clone(&self.$field).unwrap_or($default)
        }
    };
}
pub(super) use settings;
