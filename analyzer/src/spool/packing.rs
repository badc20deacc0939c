//! Makes rows several times smaller, since writing them out costs more than packing them does.
//!
//! A row is taken as 32-bit words. For each word, a frame has the first row's value, and the
//! differences from row to row in as few bits as the largest needs.

use bitpacking::{BitPacker, BitPacker8x};

use super::Row;

pub const FRAME_ROWS: usize = BitPacker8x::BLOCK_LEN;
const WORD: usize = size_of::<u32>();

#[inline]
fn word<T: Row>(row: &T, index: usize) -> u32 {
    u32::from_ne_bytes(row.as_bytes().as_chunks().0[index])
}

pub fn pack<T: Row>(rows: &[T]) -> Vec<u8> {
    const { assert!(size_of::<T>().is_multiple_of(WORD)) };
    let (packer, mut bytes) = (BitPacker8x::new(), Vec::with_capacity(size_of_val(rows) / 4));
    let mut words = [0; FRAME_ROWS + 1];
    for frame in rows.chunks(FRAME_ROWS) {
        for index in 0..size_of::<T>() / WORD {
            words[0] = word(&frame[0], index);
            words[1..]
                .iter_mut()
                .zip(frame)
                .for_each(|(word_of_row, row)| *word_of_row = word(row, index));
            let last = words[frame.len()];
            words[frame.len()..].fill(last);
            // Small differences of either sign become small numbers.
            let steps: [u32; FRAME_ROWS] = std::array::from_fn(|row| {
                let step = words[row + 1].wrapping_sub(words[row]) as i32;
                (step << 1 ^ step >> 31) as u32
            });
            let bits = packer.num_bits(&steps);
            bytes.extend(words[0].to_ne_bytes().into_iter().chain([bits]));
            let start = bytes.len();
            bytes.resize(start + BitPacker8x::compressed_block_size(bits), 0);
            packer.compress(&steps, &mut bytes[start..], bits);
        }
    }
    bytes
}

/// Fills `frame` from the start of `bytes`, and returns how many of those it took.
pub fn unpack<T: Row>(bytes: &[u8], frame: &mut [T]) -> usize {
    let (packer, mut steps, mut read) = (BitPacker8x::new(), [0; FRAME_ROWS], 0);
    for index in 0..size_of::<T>() / WORD {
        let (mut value, bits) =
            (u32::from_ne_bytes(bytes[read..].as_chunks().0[0]), bytes[read + WORD]);
        read += WORD + 1;
        let words = frame.iter_mut().map(|row| &mut row.as_mut_bytes().as_chunks_mut().0[index]);
        if bits == 0 {
            words.for_each(|word| *word = value.to_ne_bytes());
            continue;
        }
        read += packer.decompress(&bytes[read..], &mut steps, bits);
        for (word, step) in words.zip(steps) {
            value = value.wrapping_add(step >> 1 ^ (step & 1).wrapping_neg());
            *word = value.to_ne_bytes();
        }
    }
    read
}
