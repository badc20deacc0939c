//! A timeline as Perfetto's `TrackEvent` packets.
//!
//! The few messages are encoded by hand, which is several times faster than building them first.
//! The modules below give the field numbers of Perfetto's `protos/perfetto/trace`.

use std::io::{Result, Write};

use rustc_hash::FxHashMap;

use super::Output;
use super::protobuf::Message;
use super::tracks::{self, Argument, End, Slice, Track, TrackId, TrackKind, Viewer};
use crate::selection::Selection;

const TRACE_PACKET: u32 = 1;

mod packet {
    pub const TIMESTAMP: u32 = 8;
    pub const SEQUENCE_ID: u32 = 10;
    pub const TRACK_EVENT: u32 = 11;
    pub const INTERNED_DATA: u32 = 12;
    pub const SEQUENCE_FLAGS: u32 = 13;
    pub const TRACK_DESCRIPTOR: u32 = 60;

    pub const STATE_CLEARED: u64 = 1;
    pub const NEEDS_STATE: u64 = 2;
}

mod descriptor {
    pub const UUID: u32 = 1;
    pub const NAME: u32 = 2;
    pub const PROCESS: u32 = 3;
    pub const THREAD: u32 = 4;
    pub const PARENT: u32 = 5;
    pub const COUNTER: u32 = 8;

    pub const PID: u32 = 1;
    pub const TID: u32 = 2;
    pub const THREAD_NAME: u32 = 5;
    pub const PROCESS_NAME: u32 = 6;
    pub const UNIT_NAME: u32 = 6;
}

mod event {
    pub const CATEGORY_IIDS: u32 = 3;
    pub const DEBUG_ANNOTATIONS: u32 = 4;
    pub const TYPE: u32 = 9;
    pub const NAME_IID: u32 = 10;
    pub const TRACK_UUID: u32 = 11;
    pub const DOUBLE_COUNTER_VALUE: u32 = 44;
    pub const FLOW_IDS: u32 = 47;
    pub const TERMINATING_FLOW_IDS: u32 = 48;

    pub const BEGIN: u64 = 1;
    pub const END: u64 = 2;
    pub const INSTANT: u64 = 3;
    pub const COUNTER: u64 = 4;
}

mod annotation {
    pub const NAME_IID: u32 = 1;
    pub const INT_VALUE: u32 = 4;
    pub const STRING_VALUE_IID: u32 = 17;
}

mod interned {
    pub const CATEGORIES: u32 = 1;
    pub const EVENT_NAMES: u32 = 2;
    pub const ANNOTATION_NAMES: u32 = 3;
    pub const ANNOTATION_STRINGS: u32 = 29;

    pub const IID: u32 = 1;
    pub const TEXT: u32 = 2;
}

pub fn write(selection: &Selection, output: &mut Output) -> Result<()> {
    let mut perfetto = Perfetto { output, buffer: Message::default(), strings: Strings::default() };
    perfetto.packet(|packet, _| packet.integer(packet::SEQUENCE_FLAGS, packet::STATE_CLEARED))?;
    tracks::lay_out(selection, &mut perfetto)
}

struct Perfetto<'a> {
    output: &'a mut Output,
    buffer: Message,
    strings: Strings,
}

/// Each text is sent once, in the first packet that uses it.
#[derive(Default)]
struct Strings {
    /// For each table, by a text's address and length.
    ids: [FxHashMap<(usize, usize), u64>; 4],
    unsent: Vec<(u32, u64, Box<str>)>,
}

impl Strings {
    #[inline]
    fn id(&mut self, table: u32, text: &str) -> u64 {
        let ids = &mut self.ids[table.min(4) as usize - 1];
        let place = (text.as_ptr().addr(), text.len());
        if let Some(&id) = ids.get(&place) {
            return id;
        }
        let id = ids.len() as u64 + 1;
        ids.insert(place, id);
        self.unsent.push((table, id, text.into()));
        id
    }

    fn send(&mut self, packet: &mut Message) {
        if self.unsent.is_empty() {
            return;
        }
        packet.nested(packet::INTERNED_DATA, |data| {
            for (table, id, text) in self.unsent.drain(..) {
                data.nested(table, |entry| {
                    entry.integer(interned::IID, id);
                    entry.text(interned::TEXT, &text);
                });
            }
        });
    }
}

impl Perfetto<'_> {
    #[inline]
    fn packet(&mut self, fill: impl FnOnce(&mut Message, &mut Strings)) -> Result<()> {
        self.buffer.clear();
        self.buffer.nested(TRACE_PACKET, |packet| {
            packet.integer(packet::SEQUENCE_ID, 1);
            fill(packet, &mut self.strings);
            self.strings.send(packet);
        });
        self.output.write_all(self.buffer.bytes())
    }

    #[inline]
    fn event(
        &mut self,
        kind: u64,
        track: TrackId,
        time: i64,
        fill: impl FnOnce(&mut Message, &mut Strings),
    ) -> Result<()> {
        self.packet(|packet, strings| {
            packet.integer(packet::TIMESTAMP, time as u64);
            packet.integer(packet::SEQUENCE_FLAGS, packet::NEEDS_STATE);
            packet.nested(packet::TRACK_EVENT, |event| {
                event.integer(event::TYPE, kind);
                event.integer(event::TRACK_UUID, track);
                fill(event, strings);
            });
        })
    }
}

impl Viewer for Perfetto<'_> {
    fn track(&mut self, track: &Track) -> Result<()> {
        let (parent, pid) = track.process.unwrap_or_default();
        let describe = |message: &mut Message| {
            message.integer(descriptor::UUID, track.id);
            match track.kind {
                TrackKind::Process => message.nested(descriptor::PROCESS, |process| {
                    process.integer(descriptor::PID, pid.into());
                    process.text(descriptor::PROCESS_NAME, track.name);
                }),
                TrackKind::Thread { tid } => message.nested(descriptor::THREAD, |thread| {
                    thread.integer(descriptor::PID, pid.into());
                    thread.integer(descriptor::TID, tid.into());
                    thread.text(descriptor::THREAD_NAME, track.name);
                }),
                TrackKind::Lane | TrackKind::Counter { .. } => {
                    if track.process.is_some() {
                        message.integer(descriptor::PARENT, parent);
                    }
                }
            }
            message.text(descriptor::NAME, track.name);
            if let TrackKind::Counter { unit } = track.kind {
                message.nested(descriptor::COUNTER, |counter| {
                    counter.text(descriptor::UNIT_NAME, unit)
                });
            }
        };
        self.packet(|packet, _| packet.nested(packet::TRACK_DESCRIPTOR, describe))
    }

    fn slice(&mut self, slice: &Slice) -> Result<()> {
        let kind = if let End::AtOnce = slice.end { event::INSTANT } else { event::BEGIN };
        self.event(kind, slice.track, slice.start, |event, strings| {
            event.integer(event::CATEGORY_IIDS, strings.id(interned::CATEGORIES, slice.category));
            event.integer(event::NAME_IID, strings.id(interned::EVENT_NAMES, slice.name));
            for &(name, value) in &slice.arguments {
                event.nested(event::DEBUG_ANNOTATIONS, |annotation| {
                    annotation.integer(
                        annotation::NAME_IID,
                        strings.id(interned::ANNOTATION_NAMES, name),
                    );
                    match value {
                        Argument::Integer(number) => {
                            annotation.integer(annotation::INT_VALUE, number as u64)
                        }
                        Argument::Text(text) => annotation.integer(
                            annotation::STRING_VALUE_IID,
                            strings.id(interned::ANNOTATION_STRINGS, text),
                        ),
                    }
                });
            }
            slice.arrows_out.clone().for_each(|arrow| event.fixed64(event::FLOW_IDS, arrow));
            slice
                .arrow_in
                .into_iter()
                .for_each(|arrow| event.fixed64(event::TERMINATING_FLOW_IDS, arrow));
        })?;
        // Perfetto sorts by time and keeps ties in order, so this comes before the next slice's start.
        match slice.end {
            End::At(end) => self.event(event::END, slice.track, end, |_, _| {}),
            End::Never | End::AtOnce => Ok(()),
        }
    }

    fn counter(&mut self, track: TrackId, time: i64, value: f64) -> Result<()> {
        self.event(event::COUNTER, track, time, |event, _| {
            event.fixed64(event::DOUBLE_COUNTER_VALUE, value.to_bits())
        })
    }
}
