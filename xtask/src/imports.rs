//! Checks that the modules in one folder import each other in one direction only.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use crate::shell;

fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => {
            path.extension().filter(|&end| end == "rs").map(|_| path.into()).into_iter().collect()
        }
    }
}

/// The words after `prefix`, outside comments and tests.
fn imported_by(file: &Path, prefix: &str) -> Vec<String> {
    let text = fs::read_to_string(file).unwrap();
    let product = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let code = product.lines().filter(|line| !line.trim_start().starts_with("//"));
    let code = code.collect::<String>().replace("super::super::", "");
    let names = |path: &str| match path.strip_prefix('{') {
        Some(list) => list.split(';').next().unwrap().split(',').map(first_word).collect(),
        None => vec![first_word(path)],
    };
    code.split(prefix).skip(1).flat_map(names).collect()
}

fn first_word(path: &str) -> String {
    path.trim().chars().take_while(|&letter| letter.is_alphanumeric() || letter == '_').collect()
}

/// Gives how many imports it has seen.
fn check(folder: &Path) -> usize {
    let (mut imports, mut seen) = (BTreeMap::<_, BTreeSet<_>>::new(), 0);
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let module = path.file_stem().unwrap().to_str().unwrap().to_owned();
        // Its parts are one machine, and it is no part of the product.
        if path.is_dir() && module != "simulation" {
            seen += check(&path);
        }
        let others: Vec<_> = match folder.ends_with("src") {
            true => sources(&path).iter().flat_map(|file| imported_by(file, "crate::")).collect(),
            false => {
                let files = sources(&path).into_iter();
                let own = files.filter(|file| *file == path || *file == path.join("mod.rs"));
                own.flat_map(|file| imported_by(&file, "super::")).collect()
            }
        };
        seen += others.len();
        imports
            .insert(module.clone(), others.into_iter().filter(|other| *other != module).collect());
    }
    // Whatever imports nothing that is left can be in no cycle.
    while let Some((bottom, _)) =
        imports.iter().find(|(_, others)| others.iter().all(|other| !imports.contains_key(other)))
    {
        imports.remove(&bottom.clone());
    }
    let folder = folder.display();
    assert!(imports.is_empty(), "these modules of {folder} are in or above a cycle: {imports:?}");
    seen
}

#[test]
fn no_modules_import_each_other_in_a_cycle() {
    for name in ["reaper-core", "reaper-ebpf", "reaper-kube", "reaper-user"] {
        assert!(check(&shell::root().join(name).join("src")) > 0);
    }
}
