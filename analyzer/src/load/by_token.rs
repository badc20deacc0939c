//! A map from a launch's process and token.
//!
//! Tokens mostly rise one by one. Neighbours therefore share an entry of the hash table, which keeps
//! a long backlog of launches from missing the cache at every step.

use gpuprof_format::record::Token;
use rustc_hash::FxHashMap;

/// A launch's process and token.
pub type Key = (u32, Token);

const PAGE_TOKENS: u64 = 32;

pub struct ByToken<T> {
    pages: FxHashMap<Key, Page>,
    values: Vec<Option<T>>,
    vacant: Vec<u32>,
    empty_pages: usize,
}

#[derive(Default)]
struct Page {
    /// One more than the index of each value; 0 for none.
    slots: [u32; PAGE_TOKENS as usize],
    used: u32,
}

#[inline]
fn split((process, token): Key) -> (Key, usize) {
    ((process, token / PAGE_TOKENS), (token % PAGE_TOKENS) as usize)
}

impl<T> ByToken<T> {
    pub fn new() -> Self {
        Self { pages: FxHashMap::default(), values: Vec::new(), vacant: Vec::new(), empty_pages: 0 }
    }

    #[inline]
    pub fn get_mut(&mut self, key: Key) -> Option<&mut T> {
        let (page, slot) = split(key);
        self.values[self.pages.get(&page)?.slots[slot].checked_sub(1)? as usize].as_mut()
    }

    /// Returns the value that it displaces.
    #[inline]
    pub fn insert(&mut self, key: Key, value: T) -> Option<T> {
        let (page, slot) = split(key);
        let page = self.pages.entry(page).or_insert_with(|| {
            self.empty_pages += 1;
            Page::default()
        });
        if page.slots[slot] == 0 {
            self.empty_pages -= usize::from(page.used == 0);
            page.used += 1;
            page.slots[slot] = self.vacant.pop().unwrap_or_else(|| {
                self.values.push(None);
                self.values.len() as u32
            });
        }
        self.values[page.slots[slot] as usize - 1].replace(value)
    }

    #[inline]
    pub fn remove(&mut self, key: Key) -> Option<T> {
        let (page, slot) = split(key);
        let page = self.pages.get_mut(&page)?;
        let index = std::mem::take(&mut page.slots[slot]).checked_sub(1)?;
        page.used -= 1;
        // An empty page stays for a while, since the next token is likely in it.
        self.empty_pages += usize::from(page.used == 0);
        if self.empty_pages > 64 + self.pages.capacity() / 4 {
            self.pages.retain(|_, page| page.used > 0);
            self.empty_pages = 0;
        }
        self.vacant.push(index + 1);
        self.values[index as usize].take()
    }

    /// Removes and returns the values that are wanted, given a way to tell their keys.
    pub fn extract(&mut self, key_if_wanted: impl Fn(&T) -> Option<Key>) -> Vec<T> {
        let keys: Vec<_> = self.values.iter().flatten().filter_map(key_if_wanted).collect();
        keys.into_iter().filter_map(|key| self.remove(key)).collect()
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    #[test]
    fn behaves_as_a_plain_map() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut ours, mut plain) = (ByToken::new(), FxHashMap::default());
        for step in 0..200_000_u64 {
            let key = (random.u32(..2), (step / 4).wrapping_sub(random.u64(..40)));
            match random.u8(..8) {
                0 => assert_eq!(ours.insert(key, (key, step)), plain.insert(key, (key, step))),
                1 => assert_eq!(ours.get_mut(key), plain.get_mut(&key)),
                _ => assert_eq!(ours.remove(key), plain.remove(&key)),
            }
        }
        assert!(!plain.is_empty());
        assert!(
            ours.extract(|&(key, _)| Some(key))
                .into_iter()
                .sorted()
                .eq(plain.into_values().sorted())
        );
    }
}
