//! Gives each distinct value a small number, so that rows can be plain data.

use std::borrow::Borrow;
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

    /// The same, without making a `T` of a value that is known.
    pub fn intern_ref<'a, Q: Eq + Hash + ?Sized>(&mut self, value: &'a Q) -> u32
    where
        T: Borrow<Q> + From<&'a Q>,
    {
        self.indices.get(value).copied().unwrap_or_else(|| self.intern(value.into()))
    }

    pub fn find(&self, value: &T) -> Option<u32> {
        self.indices.get(value).copied()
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
