//! Traffic over time, as inline SVG. Each measure has a strip and a scale of its own, or a download
//! would flatten an upload.

use fence_protocol::totals::Bucket;
use fence_runtime::messages::bytes;

use super::markup::{Markup, join, placed, tag};
use super::{Timeline, words};

/// In percent of a strip's height, so that a single byte shows.
const LEAST_HEIGHT: f64 = 3.0;
/// The part of a bucket's width that its bar takes.
const BAR: f64 = 0.85;

pub(super) fn chart(timeline: &Timeline) -> Markup {
    let seconds = (timeline.bucket_seconds).saturating_mul(timeline.buckets.len() as u64);
    let ends = [timeline.start, timeline.start.after(seconds)];
    let ends = ends.map(|time| tag("span", format!("{time} UTC")));
    join([
        strip(timeline, "figure class=sent", "Sent", |it| it.sent, bytes),
        strip(
            timeline,
            "figure class=received",
            "Received",
            |it| it.received,
            bytes,
        ),
        strip(
            timeline,
            "figure class=refused",
            "Refusals",
            |it| it.refusals,
            |it| it.to_string(),
        ),
        tag("p class=axis", join(ends)),
    ])
}

fn strip(
    timeline: &Timeline,
    figure: &'static str,
    title: &str,
    measure: fn(&Bucket) -> u64,
    show: fn(u64) -> String,
) -> Markup {
    let amounts = timeline.buckets.iter().map(measure);
    let most = amounts.clone().max().unwrap_or(0);
    let width = 100.0 / timeline.buckets.len() as f64;
    let bar = |(amount, place): (u64, u64)| {
        let height = (100.0 * amount as f64 / most as f64).max(LEAST_HEIGHT);
        let time = (timeline.start).after(place.saturating_mul(timeline.bucket_seconds));
        let shape = [
            ("x", place as f64 * width),
            ("y", 100.0 - height),
            ("width", width * BAR),
            ("height", height),
        ];
        placed(
            "rect",
            &shape,
            tag("title", format!("{time}: {}", show(amount))),
        )
    };
    let bars = amounts.zip(0..).filter(|(amount, _)| *amount > 0).map(bar);
    let scale = match most {
        0 => " none".to_owned(),
        _ => format!(
            " up to {} in {}",
            show(most),
            words::duration(timeline.bucket_seconds)
        ),
    };
    let caption = tag("figcaption", join([tag("b", title), scale.into()]));
    tag(figure, join([caption, tag("svg", join(bars))]))
}
