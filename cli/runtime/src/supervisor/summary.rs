//! The summary at exit, when anything was refused.

use fence_core::text::shell_word;
use fence_protocol::Summary;

const MAX_SHOWN: usize = 10;

pub fn describe(summary: &Summary, run: &str) -> String {
    if summary.total == 0 {
        return String::new();
    }
    let mut text = format!(
        "{} refusal{} in run {run}:\n",
        summary.total,
        if summary.total == 1 { "" } else { "s" }
    );
    let shown = &summary.distinct[..summary.distinct.len().min(MAX_SHOWN)];
    for refused in shown {
        let by = refused
            .program
            .as_ref()
            .map(|program| format!(" ({program})"))
            .unwrap_or_default();
        let cure = refused
            .suggestion
            .as_ref()
            .map_or(refused.why.clone(), |rule| {
                format!("needs --allow {}", shell_word(rule))
            });
        text += &format!("{:>5}  {}{by}: {cure}\n", refused.count, refused.target);
    }
    if let rest @ 1.. = summary.total - shown.iter().map(|refused| refused.count).sum::<u64>() {
        text += &format!("{rest:>5}  others: see `fence log {run} --denied`\n");
    }
    text
}
