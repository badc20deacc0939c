//! Gives each distinct value a small number, so that rows can be plain data.

use std::hash::Hash;
use std::ops::Index;

use rustc_hash::FxHashMap;

pub struct Interner<T> {
    values: Vec<T>,
    indices: FxHashMap<T, u32>,
}

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self { values: Vec::new(), indices: FxHashMap::default() }
    }
}

impl<T: Clone + Eq + Hash> Interner<T> {
    pub fn intern(&mut self, value: T) -> u32 {
        *self.indices.entry(value).or_insert_with_key(|value| {
            self.values.push(value.clone());
            self.values.len() as u32 - 1
        })
    }

    pub fn values(&self) -> &[T] {
        &self.values
    }
}

impl<T> Index<u32> for Interner<T> {
    type Output = T;

    fn index(&self, index: u32) -> &T {
        &self.values[index as usize]
    }
}
