//! Sums by key, in a bounded number of rows.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::hash::Hash;

use super::{Rows, Sum};

pub const MAX_ROWS: usize = 1000;

#[derive(Clone)]
pub struct Table<K, V> {
    all: Rows<K, V>,
    places: HashMap<K, usize>,
}

impl<K: Clone + Eq + Hash, V: Sum> Table<K, V> {
    pub fn new() -> Self {
        let (rows, others, places) = (Vec::new(), None, HashMap::new());
        let all = Rows { rows, others };
        Self { all, places }
    }

    pub fn row(&mut self, key: K) -> &mut V {
        if let Some(&place) = self.places.get(&key) {
            return &mut self.all.rows[place].1;
        }
        if self.all.rows.len() == MAX_ROWS {
            self.make_room();
        }
        let place = self.all.rows.len();
        self.places.insert(key.clone(), place);
        self.all.rows.push((key, V::default()));
        &mut self.all.rows[place].1
    }

    /// Never makes room, so it changes no other row.
    pub fn row_or_others(&mut self, key: &K) -> &mut V {
        match self.places.get(key) {
            Some(&place) => &mut self.all.rows[place].1,
            None => self.all.others.get_or_insert_default(),
        }
    }

    pub fn into_rows(mut self) -> Rows<K, V> {
        self.sort();
        self.all
    }

    /// The smaller half goes. If new keys were turned away instead, a flood of names would hide
    /// whatever came after it.
    fn make_room(&mut self) {
        self.sort();
        let Rows { rows, others } = &mut self.all;
        for (_, row) in rows.drain(MAX_ROWS / 2..) {
            others.get_or_insert_default().add(&row);
        }
        self.places = rows.iter().map(|(key, _)| key.clone()).zip(0..).collect();
    }

    fn sort(&mut self) {
        self.all.rows.sort_by_key(|(_, row)| Reverse(row.size()));
    }
}
