//! A timeline as Chrome's `traceEvents`.

use std::io::{Result, Write};

use serde_json::{Value, json};

use super::Output;
use super::tracks::{self, Argument, End, Slice, Track, TrackId, TrackKind, Viewer};
use crate::selection::Selection;

/// The format has only threads, so other tracks take ids above Linux's highest.
const FIRST_INVENTED_ID: u64 = 1 << 22;

pub fn write(selection: &Selection, output: &mut Output) -> Result<()> {
    let devices = json!({"ph": "M", "name": "process_name", "pid": FIRST_INVENTED_ID, "args": {"name": "Devices"}});
    write!(output, "{{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n{devices}")?;
    tracks::lay_out(selection, &mut Chrome { output, tracks: Vec::new() })?;
    writeln!(output, "\n]}}")
}

struct Chrome<'a> {
    output: &'a mut Output,
    /// By id, less one: the fields that put an event on the track, and the track's name.
    tracks: Vec<(String, String)>,
}

impl Chrome<'_> {
    /// Leaves the event's object open.
    fn begin(&mut self, phase: &str, track: TrackId, time: i64) -> Result<()> {
        for piece in [",\n{\"ph\":\"", phase, "\",", &self.tracks[track as usize - 1].0] {
            self.output.write_all(piece.as_bytes())?;
        }
        self.microseconds("ts", time)
    }

    fn key(&mut self, key: &str) -> Result<()> {
        [",\"", key, "\":"].iter().try_for_each(|piece| self.output.write_all(piece.as_bytes()))
    }

    /// Exact, which a float would not be for a long trace.
    fn microseconds(&mut self, key: &str, nanoseconds: i64) -> Result<()> {
        self.key(key)?;
        self.output.write_all(itoa::Buffer::new().format(nanoseconds / 1000).as_bytes())?;
        self.output.write_all(b".")?;
        self.output
            .write_all(&itoa::Buffer::new().format(1000 + nanoseconds % 1000).as_bytes()[1..])
    }

    fn text(&mut self, key: &str, text: &str) -> Result<()> {
        self.key(key)?;
        Ok(serde_json::to_writer(&mut *self.output, text)?)
    }

    fn arrow(&mut self, phase: &str, slice: &Slice, arrow: u64) -> Result<()> {
        self.begin(phase, slice.track, slice.start)?;
        self.output.write_all(br#","cat":"launch","name":"launch","bp":"e","id":"#)?;
        self.output.write_all(itoa::Buffer::new().format(arrow).as_bytes())?;
        self.output.write_all(b"}")
    }
}

impl Viewer for Chrome<'_> {
    fn track(&mut self, track: &Track) -> Result<()> {
        let pid = track.process.map_or(FIRST_INVENTED_ID, |(_, pid)| pid.into());
        let (tid, label) = match track.kind {
            TrackKind::Process => (pid, Some("process_name")),
            TrackKind::Thread { tid } => (tid.into(), Some("thread_name")),
            TrackKind::Lane => (FIRST_INVENTED_ID + track.id, Some("thread_name")),
            TrackKind::Counter { .. } => (pid, None),
        };
        self.tracks.push((format!("\"pid\":{pid},\"tid\":{tid}"), track.name.into()));
        let label = label.map(|label| json!({"ph": "M", "name": label, "pid": pid, "tid": tid, "args": {"name": track.name}}));
        label.map_or(Ok(()), |label| write!(self.output, ",\n{label}"))
    }

    fn slice(&mut self, slice: &Slice) -> Result<()> {
        let (phase, duration) = match slice.end {
            End::At(end) => ("X", Some(end - slice.start)),
            End::Never => ("B", None),
            End::AtOnce => ("i", None),
        };
        self.begin(phase, slice.track, slice.start)?;
        duration.map_or(Ok(()), |duration| self.microseconds("dur", duration))?;
        self.text("cat", slice.category)?;
        self.text("name", slice.name)?;
        self.output.write_all(b",\"args\":{")?;
        for (index, &(name, value)) in slice.arguments.iter().enumerate() {
            [if index == 0 { "\"" } else { ",\"" }, name, "\":"]
                .iter()
                .try_for_each(|piece| self.output.write_all(piece.as_bytes()))?;
            match value {
                Argument::Integer(number) => serde_json::to_writer(&mut *self.output, &number)?,
                Argument::Text(text) => serde_json::to_writer(&mut *self.output, text)?,
            }
        }
        self.output.write_all(b"}}")?;
        slice.arrows_out.clone().try_for_each(|arrow| self.arrow("s", slice, arrow))?;
        slice.arrow_in.map_or(Ok(()), |arrow| self.arrow("f", slice, arrow))
    }

    fn counter(&mut self, track: TrackId, time: i64, value: f64) -> Result<()> {
        self.begin("C", track, time)?;
        let name = Value::from(self.tracks[track as usize - 1].1.as_str());
        write!(self.output, ",\"name\":{name},\"args\":{{\"value\":{}}}}}", Value::from(value))
    }
}
