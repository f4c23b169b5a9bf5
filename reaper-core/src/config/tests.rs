use super::*;

const SAMPLE: &str = r#"[observe]
zombie_grace = "5 min"
orphan_grace = "5m"

[[ignore]]
name = "sccache"

[enforce]
mode = "dry-run"
term_grace = "3s"
max_actions_per_minute = 10
audit_log = "/var/log/reaper/audit.jsonl"

[[enforce.rule]]
action = "terminate"
kinds = ["abandoned"]
namespace = "shop"
name = "chrom*"
after = "60s"
app_adopter = false
"#;

#[test]
fn a_file_opens_however_it_was_saved() {
    let windows = SAMPLE.replace('\n', "\r\n");
    let marked = format!("\u{feff}{windows}");
    let utf16: Vec<_> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin1 = [b"# caf\xe9\n", SAMPLE.as_bytes()].concat();
    for bytes in [SAMPLE.trim().as_bytes(), windows.as_bytes(), marked.as_bytes(), &utf16, &latin1]
    {
        let config = Config::parse(bytes, "f").unwrap();
        assert_eq!(config.observe.zombie_grace, Duration::from_secs(300));
        assert_eq!(config.observe.orphan_grace, Duration::from_secs(300));
        assert_eq!((config.enforce.mode, config.enforce.rules().count()), (Mode::DryRun, 1));
    }
}

#[test]
fn the_history_takes_sizes_as_people_write_them() {
    let size = |text: &str| {
        let parsed = Config::parse(format!("[history]\nmax_size = {text}").as_bytes(), "f");
        parsed.map(|config| config.history.max_size).map_err(|error| error.to_string())
    };
    for (text, bytes) in
        [("'64MiB'", 64 << 20), ("'64 mb'", 64_000_000), ("'1Mi'", 1 << 20), ("0", 0)]
    {
        assert_eq!(size(text), Ok(bytes), "{text}");
    }
    for (text, why) in [("64", "needs a unit"), ("'big'", "not a size"), ("'2GiB'", "more than")] {
        assert!(
            size(text).is_err_and(|error| error.contains(why) && error.contains("line 2")),
            "{text}"
        );
    }
}

#[test]
fn an_empty_file_enforces_nothing() {
    assert_eq!(Config::parse(b"", "f").unwrap().enforce.mode, Mode::Off);
}

#[test]
fn a_mistake_gets_its_line_and_a_mend() {
    for (right, wrong, line, fix) in [
        ("zombie_grace", "zombie-grace", 2, "did you mean `zombie_grace`?"),
        ("\"5m\"", "5m", 3, "put the value in quotes: \"5m\""),
        ("\"5m\"", "300", 3, "needs a unit"),
        ("\"5m\"", "\"soon\"", 3, "not a duration"),
        ("\"5m\"", "“5m”", 3, "straight quotes"),
        ("[observe]\n", "", 1, "belongs under [observe]"),
        ("[observe]", "```toml\n[observe]", 1, "Markdown fence"),
        ("= 10", "= \"10\"", 11, "without quotes"),
        ("= false", "= \"no\"", 20, "true or false"),
        ("[[ignore]]", "[ignore]", 5, "double the brackets"),
        ("\"sccache\"", "\"/usr/bin/sccache\"", 5, "leave its folder out"),
        ("name = \"sccache\"", "cgroup = \"/sys/fs/cgroup/ci\"", 5, "as in /proc/PID/cgroup"),
        ("name = \"sccache\"", "cgroup = \"system.slice/*\"", 5, "starts with / or *"),
        ("\"chrom*\"", "\"/opt/chrom*\"", 14, "leave its folder out"),
        ("name = \"sccache\"", "", 5, "would ignore everything"),
        ("name = \"sccache\"", "name: sccache", 6, "this is TOML"),
        ("\"dry-run\"", "\"dry_run\"", 9, "did you mean `dry-run`?"),
        ("\"dry-run\"", "true", 9, "\"on\""),
        ("\"terminate\"", "\"collect\"", 14, "by hand"),
        ("[\"abandoned\"]", "\"abandoned\"", 16, "write a list"),
        ("[\"abandoned\"]", "[\"pid-pressure\"]", 14, "no live tree"),
        ("\"chrom*\"", "\"chrom[\"", 18, "glob"),
        ("namespace = \"shop\"\nname = \"chrom*\"", "name = \"*\"", 14, "nothing in particular"),
        (
            "namespace = \"shop\"\nname = \"chrom*\"",
            "cgroup = \"/**\"",
            14,
            "nothing in particular",
        ),
        (
            "namespace = \"shop\"\nname = \"chrom*\"",
            "pod = \"[a-z]*\"",
            14,
            "nothing in particular",
        ),
    ] {
        let text = SAMPLE.replacen(right, wrong, 1);
        let error = Config::parse(text.as_bytes(), "reaper.toml").unwrap_err().to_string();
        assert!(error.starts_with(&format!("reaper.toml, line {line}: ")), "{wrong}: {error}");
        assert!(error.contains(fix), "{wrong}: {error}");
    }
}

#[test]
fn rules_that_cannot_act_are_doubted() {
    let warnings = |text: &str| Config::parse(text.as_bytes(), "f").unwrap().enforce.warnings();
    assert!(warnings(SAMPLE).is_empty() && warnings("").is_empty());
    let nameless = SAMPLE.replace("name = \"chrom*\"", "");
    for (text, doubt) in [
        ("[enforce]\nmode = 'on'".into(), "there is no [[enforce.rule]]"),
        (nameless.replace("[\"abandoned\"]", "[\"multiplying\"]"), "gives a `name`"),
    ] {
        assert!(matches!(&warnings(&text)[..], [one] if one.contains(doubt)), "{text}");
    }
}
