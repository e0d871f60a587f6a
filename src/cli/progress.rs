//! A progress bar, for long work on a terminal.

use std::time::Duration;

use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};
use semel::engine::{Monitor, Snapshot};

use super::console::BARS;

const DELAY: Duration = Duration::from_millis(400);
const INTERVAL: Duration = Duration::from_millis(100);

/// Draws until it is dropped, and then leaves nothing behind.
pub async fn show(monitor: Monitor) {
    if BARS.is_hidden() {
        return;
    }
    tokio::time::sleep(DELAY).await;
    let bar = BARS.add(ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear));
    let style = ProgressStyle::with_template("{bar:30} {percent:>3}%  {msg}, {eta} left")
        .expect("the template is valid");
    loop {
        let Snapshot { committed, pending, extent } = monitor.snapshot();
        if let Some(extent) = extent {
            bar.set_style(style.clone());
            bar.set_length(extent.total);
            bar.set_position(extent.done);
        }
        bar.set_message(format!(
            "{} records read, {} committed",
            HumanCount(committed.read + pending),
            HumanCount(committed.read)
        ));
        bar.tick();
        tokio::time::sleep(INTERVAL).await;
    }
}
