//! Gives each distinct value a small number, so that rows can be plain data.

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash};
use std::ops::Index;

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;

pub struct Interner<T> {
    values: Vec<T>,
    indices: HashTable<u32>,
}

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self { values: Vec::new(), indices: HashTable::new() }
    }
}

impl<T: Eq + Hash> Interner<T> {
    #[inline]
    pub fn intern(&mut self, value: T) -> u32 {
        self.find(&value).unwrap_or_else(|| self.add(value))
    }

    /// The same, without making a `T` of a value that is known.
    pub fn intern_ref<'a, Q: Eq + Hash + ?Sized>(&mut self, value: &'a Q) -> u32
    where
        T: Borrow<Q> + From<&'a Q>,
    {
        self.find(value).unwrap_or_else(|| self.add(value.into()))
    }

    #[inline]
    pub fn find<Q: Eq + Hash + ?Sized>(&self, value: &Q) -> Option<u32>
    where
        T: Borrow<Q>,
    {
        self.indices
            .find(FxBuildHasher.hash_one(value), |&index| self[index].borrow() == value)
            .copied()
    }

    fn add(&mut self, value: T) -> u32 {
        let index = self.values.len() as u32;
        self.values.push(value);
        let hash = |&index: &u32| FxBuildHasher.hash_one(&self.values[index as usize]);
        self.indices.insert_unique(hash(&index), index, hash);
        index
    }

    pub fn values(&self) -> &[T] {
        &self.values
    }
}

impl<T> Index<u32> for Interner<T> {
    type Output = T;

    #[inline]
    fn index(&self, index: u32) -> &T {
        &self.values[index as usize]
    }
}
