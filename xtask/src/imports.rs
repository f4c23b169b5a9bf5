//! Checks that the top modules of a crate import each other in one direction only.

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

/// The words after `crate::`, outside comments.
fn imported_by(file: &Path) -> Vec<String> {
    let text = fs::read_to_string(file).unwrap();
    let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
    let paths = code.flat_map(|line| line.split("crate::").skip(1));
    let names = |path: &str| match path.strip_prefix('{') {
        Some(list) => list.split(", ").map(first_word).collect(),
        None => vec![first_word(path)],
    };
    paths.flat_map(names).collect()
}

fn first_word(path: &str) -> String {
    path.chars().take_while(|&letter| letter.is_alphanumeric() || letter == '_').collect()
}

#[test]
fn no_modules_import_each_other_in_a_cycle() {
    for name in ["reaper-core", "reaper-kube", "reaper-user"] {
        let mut imports: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for entry in fs::read_dir(shell::root().join(name).join("src")).unwrap() {
            let path = entry.unwrap().path();
            let module = path.file_stem().unwrap().to_str().unwrap().to_owned();
            let others = sources(&path).into_iter().flat_map(|file| imported_by(&file));
            imports.insert(module.clone(), others.filter(|other| *other != module).collect());
        }
        assert!(imports.values().any(|others| !others.is_empty()));
        // Whatever imports nothing that is left can be in no cycle.
        while let Some((bottom, _)) = imports
            .iter()
            .find(|(_, others)| others.iter().all(|other| !imports.contains_key(other)))
        {
            imports.remove(&bottom.clone());
        }
        assert!(
            imports.is_empty(),
            "these modules of {name} are in or above a cycle: {imports:#?}"
        );
    }
}
