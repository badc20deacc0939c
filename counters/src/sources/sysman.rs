//! What Level Zero's system management tells of an Intel GPU.

use std::sync::Arc;

use gpuprof_bindings::level_zero::{Loader, Managed, Progress};

use super::polled::{GPU_PERIOD, Polled, SHORTEST_RATE, Sensor, level};
use crate::common::{self, Common};
use crate::{Counter, Kind, Subject};

pub fn sources() -> Result<Vec<Polled>, String> {
    Ok(Loader::load()?.managed_devices()?.into_iter().map(source).collect())
}

fn source(card: Managed) -> Polled {
    let card = Arc::new(card);
    let plain = |counter: Counter, read: fn(&Managed) -> Result<f64, String>| {
        let card = card.clone();
        Sensor::plain(counter, move || Ok(read(&card)?))
    };
    let rate = |quantity: &Common, factor: f64, read: fn(&Managed) -> Result<Progress, String>| {
        let (card, counter) = (card.clone(), quantity.counter(Kind::Mean, GPU_PERIOD));
        let read = move || Ok(read(&card)?);
        Sensor::between(counter, read, move |before: &Progress, now: &Progress, time| {
            match (now.amount.checked_sub(before.amount), now.time_us.checked_sub(before.time_us)) {
                (Some(amount), Some(time_us @ 1..)) if time > SHORTEST_RATE => {
                    factor * amount as f64 / time_us as f64
                }
                _ => f64::NAN,
            }
        })
    };
    let sensors = vec![
        rate(&common::BUSY, 100.0, Managed::activity),
        plain(level(&common::MEMORY_USED), |card| Ok(card.memory_used_bytes()? as f64)),
        rate(&common::POWER, 1.0, Managed::energy),
        plain(common::ENERGY.counter(Kind::Total, GPU_PERIOD), |card| {
            Ok(card.energy()?.amount as f64 / 1e6)
        }),
        plain(level(&common::CLOCK), Managed::clock_mhz),
        plain(level(&common::TEMPERATURE), Managed::temperature_c),
        plain(level(&common::THROTTLED), |card| Ok(card.is_throttled()?.into())),
    ];
    Polled::new(Subject::device("Intel GPU".into(), &card.bus), GPU_PERIOD, sensors)
}
