//! Prints figures, and holds them against their targets.

use std::process::ExitCode;

#[derive(Default)]
pub struct Report {
    missed: Vec<String>,
}

fn median(samples: &[f64]) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[sorted.len() / 2]
}

impl Report {
    /// Prints the median with the range, and gives the median.
    pub fn samples(&self, what: &str, samples: &[f64], unit: &str) -> f64 {
        let [least, most] = [f64::min, f64::max].map(|pick| samples.iter().copied().reduce(pick));
        let spread = format!("{:.2} to {:.2}", least.unwrap(), most.unwrap());
        line(what, median(samples), unit, &format!("{spread} in {} runs", samples.len()));
        median(samples)
    }

    pub fn figure(&self, what: &str, value: f64, unit: &str) {
        line(what, value, unit, "");
    }

    pub fn at_most(&mut self, what: &str, value: f64, unit: &str, target: f64) {
        self.judge(what, value, unit, &format!("at most {target}"), value <= target);
    }

    pub fn at_least(&mut self, what: &str, value: f64, unit: &str, target: f64) {
        self.judge(what, value, unit, &format!("at least {target}"), value >= target);
    }

    fn judge(&mut self, what: &str, value: f64, unit: &str, target: &str, is_met: bool) {
        line(what, value, unit, &format!("{}: {target}", if is_met { "met" } else { "MISSED" }));
        self.missed.extend((!is_met).then(|| what.into()));
    }

    pub fn verdict(self) -> ExitCode {
        if self.missed.is_empty() {
            return ExitCode::SUCCESS;
        }
        println!("\nmissed: {}", self.missed.join("; "));
        ExitCode::FAILURE
    }
}

fn line(what: &str, value: f64, unit: &str, remark: &str) {
    println!("{}", format!("  {what:<48}{value:>9.3} {unit:<6}{remark}").trim_end());
}
