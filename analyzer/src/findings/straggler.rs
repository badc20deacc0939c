//! The rank that the others wait for.

use super::{Evidence, Finding};
use crate::report::Report;
use crate::report::ranks::Sign;
use crate::text::printable;
use crate::text::units::duration;
use crate::timeline::Timeline;

pub const RULE: &str = "straggler";

pub fn find(timeline: &Timeline, report: &Report) -> Option<Finding> {
    let (lag, rank) = report
        .ranks
        .iter()
        .filter_map(|rank| Some((rank.lag?, rank)))
        .max_by_key(|&(lag, _)| lag)?;
    let (span, time) = (rank.occupancy.span()?, duration(lag.time));
    let sign = match lag.sign {
        Sign::IsWaitedFor => {
            format!("the others each spent {time} longer in communication kernels")
        }
        Sign::WorksLonger => format!("its devices worked {time} longer than the others'"),
        Sign::StartsLate => {
            format!("its kernels started later than the others', by about {time} in all")
        }
    };
    let host = rank
        .who
        .host_name(timeline)
        .map(|host| format!(" on {}", printable(host)))
        .unwrap_or_default();
    let evidence = rank.longest.map(|longest| Evidence::of(timeline, &longest, span));
    Some(Finding::new(
        RULE,
        // Every device of the job is held up for that long.
        lag.time.saturating_mul(report.devices.len() as i64),
        evidence.unwrap_or(Evidence {
            start: span.0,
            end: span.1,
            who: rank.who,
            ..Evidence::default()
        }),
        format!("Rank {}{host} is the straggler: {sign}.", rank.rank),
        "Compare its row under Ranks with the others: more compute means uneven work or a slow device, and more idle time a slow host or input. --rank selects it.",
    ))
}
