//! The parts that a setting is declared with, in `table.rs`.

use super::Settings;
use super::agentfile::{Reader, Shape};
use super::flags::Given;
use crate::problem::Problem;
use crate::yaml::Node;

type FromKey<T> = Box<dyn Fn(&mut Reader<'_>, &Node) -> T + Send + Sync>;
type FromFlag<T> = Box<dyn Fn(&mut Given<'_>) -> T + Send + Sync>;
type Parse<T> = fn(&str) -> Result<T, Problem>;
type Check = Box<dyn Fn(&str) -> Result<(), Problem> + Send + Sync>;

/// Every key and flag, each with the function that reads it into a layer.
#[derive(Default)]
pub struct Table {
    pub keys: Vec<(Key, FromKey<()>)>,
    pub flags: Vec<(Flag, FromFlag<()>)>,
}

pub struct Key {
    /// With a dot after its section, if it has one.
    pub path: &'static str,
    pub shape: Shape,
    pub about: &'static str,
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
    key: Key,
    from_key: FromKey<T>,
    flag: Flag,
    from_flag: Option<FromFlag<T>>,
}

/// The type of a field: an `Option`, which leaves `None` to the earlier layers, or a collection.
pub trait Field: Clone + Send + Sync + 'static {}
impl<T: Clone + Send + Sync + 'static> Field for T {}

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
    let (path, about) = ("", "");
    Written {
        key: Key { path, shape, about },
        from_key: Box::new(read),
        flag: Flag::default(),
        from_flag: None,
    }
}

pub fn boolean() -> Written<Option<bool>> {
    custom(Shape::Flag, |reader, node| reader.flag(node))
}

/// One value, which `parse` reads for the key and the flag alike.
pub fn one<T: Field>(shape: Shape, parse: Parse<T>) -> Written<Option<T>> {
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
}

/// Each word, with its value and its help.
pub fn choice<T: Copy + Send + Sync>(
    all: &'static [(&'static str, T, &'static str)],
) -> Written<Option<T>> {
    let words: Vec<_> = all.iter().map(|it| it.0).collect();
    let takes = Takes::OneOf(all.iter().map(|it| (it.0, it.2)).collect());
    let shape = Shape::OneOf(words.clone());
    let find = move |word: &std::ffi::OsString| all.iter().find(|it| word == it.0);
    custom(shape, move |r, node| Some(all[r.choice(node, &words)?].1))
        .or_flag(takes, move |flag| Some(find(flag.values.last()?)?.1))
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
        self.flag.takes = takes;
        self.from_flag = Some(Box::new(read));
        self
    }

    /// `about` goes into the JSON Schema.
    pub fn key(mut self, path: &'static str, about: &'static str) -> Self {
        (self.key.path, self.key.about) = (path, about);
        self
    }

    /// `usage` is the flag and the name of its value, as in `--name NAME`, or `--allow RULE...` if it repeats.
    pub fn flag(mut self, section: Section, usage: &'static str, help: &'static str) -> Self {
        let (name, value) = usage.split_once(' ').unwrap_or((usage, ""));
        (self.flag.name, self.flag.value_name) = (name, value.trim_end_matches('.'));
        self.flag.repeats = value.ends_with("...");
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

impl Table {
    pub fn add<T: Field>(&mut self, written: Written<T>, join: fn(&mut Settings, T)) {
        if !written.key.path.is_empty() {
            let read: FromKey<()> = Box::new(move |reader, node| {
                let value = (written.from_key)(reader, node);
                join(reader.settings(), value);
            });
            self.keys.push((written.key, read));
        }
        if !written.flag.name.is_empty() {
            let read = written.from_flag.expect("a flag's type needs or_flag");
            let read: FromFlag<()> = Box::new(move |given| {
                let value = read(given);
                join(&mut given.layer.settings, value);
            });
            self.flags.push((written.flag, read));
        }
    }
}

/// Makes `Settings` and `TABLE`. With a default, a method of the field's name gives the value in force.
macro_rules! settings {
    ($(
        $(#[$doc:meta])* $field:ident: $outer:ident$(<$($inner:ty),+>)? $(= $default:expr)? => $($written:expr),+;
        merge: $merge:expr, trust: $trust:expr;
    )+) => {
        #[derive(Clone, Default)]
        pub struct Settings {
            $($(#[$doc])* pub $field: $outer$(<$($inner),+>)?,)+
        }

        pub static TABLE: std::sync::LazyLock<Table> = std::sync::LazyLock::new(|| {
            let mut table = Table::default();
            $($(table.add($written, |it, value| join(&mut it.$field, value, $merge));)+)+
            table
        });

        impl Settings {
            $(settings!(@default $field [$($($inner),+)?] $($default)?);)+

            /// The settings that some layer has set, each by the name of its field.
            pub fn given(&self) -> impl Iterator<Item = &'static str> {
                [$(self.$field.iter().next().map(|_| stringify!($field))),+].into_iter().flatten()
            }

            pub(super) fn merge(&mut self, later: &Self) {
                $(join(&mut self.$field, later.$field.clone(), $merge);)+
            }

            pub(super) fn grade(&self, user: &Self, grader: &mut grants::Grader<'_>) {
                $(let class: grants::Trust<$outer$(<$($inner),+>)?> = $trust;
                class(grader, &self.$field, &user.$field);)+
            }
        }
    };
    (@default $field:ident $type:tt) => {};
    (@default $field:ident [$type:ty] $default:expr) => {
        pub fn $field(&self) -> $type {
            Clone::clone(&self.$field).unwrap_or($default)
        }
    };
}
pub(super) use settings;

/// It gives a merge rule that is a closure its type.
pub fn join<T>(earlier: &mut T, later: T, rule: fn(&mut T, T)) {
    rule(earlier, later);
}
