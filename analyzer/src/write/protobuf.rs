//! Protobuf's wire format, written front to back into one buffer.

const VARINT: u64 = 0;
const FIXED64: u64 = 1;
const LENGTH_DELIMITED: u64 = 2;

#[derive(Default)]
pub struct Message(Vec<u8>);

impl Message {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    #[inline]
    fn varint(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
    }

    #[inline]
    fn key(&mut self, field: u32, wire_type: u64) {
        self.varint(u64::from(field) << 3 | wire_type);
    }

    #[inline]
    pub fn integer(&mut self, field: u32, value: u64) {
        self.key(field, VARINT);
        self.varint(value);
    }

    #[inline]
    pub fn fixed64(&mut self, field: u32, value: u64) {
        self.key(field, FIXED64);
        self.0.extend_from_slice(&value.to_le_bytes());
    }

    pub fn text(&mut self, field: u32, text: &str) {
        self.nested(field, |message| message.0.extend_from_slice(text.as_bytes()));
    }

    /// Leaves one byte for the length, which is nearly always enough.
    #[inline]
    pub fn nested(&mut self, field: u32, fill: impl FnOnce(&mut Self)) {
        self.key(field, LENGTH_DELIMITED);
        let place = self.0.len();
        self.0.push(0);
        fill(self);
        match self.0.len() - place - 1 {
            length @ ..0x80 => self.0[place] = length as u8,
            length => {
                let mut prefix = Self::default();
                prefix.varint(length as u64);
                self.0.splice(place..=place, prefix.0);
            }
        }
    }
}
