//! The command line of the benchmarks that have several parts: `[--binary FILE] [NAME]...`

use std::path::PathBuf;

use crate::Lab;

pub struct Selection {
    /// Another `reaper` than the one built with the benchmark, such as a packaged one.
    binary: Option<PathBuf>,
}

impl Selection {
    /// Runs the parts that were named, or else all. Exits if the command line is wrong.
    pub fn run<T>(parts: &[(&str, T)], mut run: impl FnMut(&Self, &T)) {
        let (mut selection, mut names, mut is_asked) = (Self { binary: None }, Vec::new(), false);
        let mut arguments = std::env::args().skip(1);
        while let Some(argument) = arguments.next() {
            match argument.as_str() {
                "--bench" => is_asked = true,
                "--binary" => selection.binary = arguments.next().map(Into::into),
                _ => names.push(argument),
            }
        }
        let known: Vec<_> = parts.iter().map(|&(name, _)| name).collect();
        let complaint = match names.iter().find(|name| !known.contains(&name.as_str())) {
            _ if !is_asked => return println!("this measures only under `cargo bench`"),
            Some(name) => format!("there is no `{name}`; choose among {}", known.join(", ")),
            None if !rustix::process::geteuid().is_root() => "this needs root".into(),
            None => {
                let is_wanted =
                    |name: &str| names.is_empty() || names.iter().any(|one| one == name);
                for (name, part) in parts.iter().filter(|(name, _)| is_wanted(name)) {
                    let load = std::fs::read_to_string("/proc/loadavg").unwrap();
                    println!("\n{name} (load average {})", load.split(' ').next().unwrap());
                    run(&selection, part);
                }
                return;
            }
        };
        eprintln!("error: {complaint}");
        std::process::exit(2);
    }

    pub fn lab(&self) -> Lab {
        let lab = Lab::default();
        if let Some(binary) = &self.binary {
            let copied = std::fs::copy(binary, lab.scratch.join("reaper"));
            copied.unwrap_or_else(|error| panic!("cannot copy {}: {error}", binary.display()));
        }
        lab
    }
}
