//! What the daemon costs, beside its peers. `docs/performance.md` gives the method.

mod churn;
mod core_alone;
mod crowded;
mod empty;
mod growth;
mod listeners;
mod peers;
mod report;
mod steady;

use std::process::ExitCode;

use reaper_tests::Selection;
use report::Report;

type Measure = fn(&Selection, &mut Report);

const MEASURES: [(&str, Measure); 12] = [
    ("lifecycle", churn::lifecycle),
    ("exec", churn::exec),
    ("threads", churn::threads),
    ("build", churn::build),
    ("scrape", steady::scrape),
    ("idle", steady::idle),
    ("standing", crowded::standing),
    ("double-forks", crowded::double_forks),
    ("listeners", listeners::measure),
    ("growth", growth::measure),
    ("core", core_alone::measure),
    ("start", steady::start),
];

fn main() -> ExitCode {
    let mut report = Report::default();
    Selection::run(&MEASURES, |selection, measure| measure(selection, &mut report));
    report.verdict()
}
