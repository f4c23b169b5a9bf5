//! One scrape.

pub struct Metrics(pub String);

impl Metrics {
    /// Of the samples that have all these labels. `None` if there is no such sample.
    pub fn sum(&self, name: &str, labels: &[(&str, &str)]) -> Option<u64> {
        let value = |line: &str| {
            let (series, value) = line.strip_prefix(name)?.rsplit_once(' ')?;
            let has = |(label, value): &(&str, &str)| {
                ['{', ',']
                    .iter()
                    .any(|before| series.contains(&format!("{before}{label}=\"{value}\"")))
            };
            ((series.is_empty() || series.starts_with('{')) && labels.iter().all(has))
                .then(|| value.parse::<u64>().unwrap())
        };
        self.0.lines().filter_map(value).reduce(|sum, value| sum + value)
    }
}
