//! Containers that are made of a few scripts.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;

use crate::{Lab, Workload, container_id};

const PYTHON: &str =
    "#!/usr/bin/python3\nimport os, signal, socket, subprocess as sp, sys, threading, time\n";

impl Lab {
    /// Makes `entrypoint` PID 1, in a folder that has these programs and is first on `PATH`.
    /// A program with no text is `sleep`, one that ends in `.py` is Python, and any other a shell
    /// script. Other files have a name that starts with `./`. The container has a `/run` of its own.
    pub fn image(&self, entrypoint: &str, files: &[(&str, &str)]) -> Workload {
        let id = container_id();
        let folder = self.scratch.join(&id[..12]);
        fs::create_dir(&folder).unwrap();
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o777)).unwrap();
        for (name, text) in files {
            let path = folder.join(name);
            match *name {
                _ if text.is_empty() => symlink("/bin/sleep", path).unwrap(),
                _ if name.starts_with("./") => fs::write(path, text).unwrap(),
                _ => {
                    let start = if name.ends_with(".py") { PYTHON } else { "#!/bin/sh\n" };
                    fs::write(&path, format!("{start}{text}\n")).unwrap();
                    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
                }
            }
        }
        let setup = "mount -t tmpfs tmpfs /run && cd \"$0\" && export HOME=$PWD PATH=$PWD:$PATH";
        self.workload(&id, &["sh", "-c", &format!("{setup} && exec {entrypoint}"), &id[..12]])
    }

    /// A file in the folder of an [`Self::image`].
    pub fn file_of(&self, image: &Workload, name: &str) -> PathBuf {
        self.scratch.join(&image.path().rsplit('/').next().unwrap()[..12]).join(name)
    }
}
