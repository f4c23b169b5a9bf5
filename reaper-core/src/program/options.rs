//! The options of each interpreter whose script reaper names, from its manual.
//!
//! An option that is left out is safe: the name is then the interpreter's. A wrong one is not,
//! since it can make a name of an argument. `tests/tests/interpreters.rs` tries the real programs.

/// Words are separated by spaces. One that ends in `*` stands for all that begin so.
pub struct Interpreter {
    /// Without version suffixes.
    pub names: &'static str,
    pub is_shell: bool,
    /// Short options with no value.
    pub flags: &'static str,
    /// Short options whose value is the rest of the word, or else the next word.
    pub valued: &'static str,
    /// Short options whose value is the rest of the word, if there is any.
    pub attached: &'static str,
    /// Short options after which no script is run.
    pub inline: &'static str,
    /// Whole options with no separate value.
    pub long_flags: &'static str,
    /// Whole options whose value follows `=`, or is the next word.
    pub long_valued: &'static str,
    pub long_inline: &'static str,
    /// The option whose value is a module to run.
    pub module: Option<&'static str>,
    /// The option whose value is the script.
    pub script: Option<&'static str>,
    pub operand: Operand,
}

/// What the first word after the options is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operand {
    Script,
    /// After `--` it is an argument.
    ScriptBeforeDashes,
    /// If no such file exists it is run as a command, so only its ending shows a script.
    ScriptOrCommand,
    Class,
}

/// The values of a shell's `-o`. Others, such as `stdin`, turn the script into an argument.
pub const SHELL_SETTINGS: &str = "allexport braceexpand emacs errexit errtrace functrace hashall \
    ignoreeof monitor noclobber noglob notify nounset physical pipefail posix privileged verbose \
    vi xtrace";

const BARE: Interpreter = Interpreter {
    names: "",
    is_shell: false,
    flags: "",
    valued: "",
    attached: "",
    inline: "",
    long_flags: "",
    long_valued: "",
    long_inline: "",
    module: None,
    script: None,
    operand: Operand::Script,
};

/// What every program that can be `sh` agrees on.
const SH: Interpreter =
    Interpreter { is_shell: true, flags: "aCefilmnpuvx", valued: "o", inline: "cs", ..BARE };

pub const INTERPRETERS: &[Interpreter] = &[
    Interpreter { names: "sh ash", ..SH },
    Interpreter { names: "dash", flags: "abCEefIilmnpuVvx", ..SH },
    Interpreter {
        names: "bash",
        flags: "aBbCEefHhiklmnPprTtuvx",
        valued: "oO",
        long_flags: "--debug --login --noediting --noprofile --norc --posix --restricted --verbose",
        long_valued: "--init-file --rcfile",
        ..SH
    },
    Interpreter {
        names: "zsh",
        flags: "aCdefilmnpruvx",
        long_flags: "--interactive --login --no-globalrcs --no-rcs",
        ..SH
    },
    Interpreter { names: "mksh", flags: "abCefhiklmnprUuvXx", ..SH },
    Interpreter { names: "ksh", operand: Operand::ScriptOrCommand, ..SH },
    Interpreter { names: "csh tcsh", flags: "deFflmnqVvXx", valued: "", inline: "cist", ..SH },
    Interpreter {
        names: "fish",
        flags: "ilNnP",
        valued: "Cdfop",
        inline: "c",
        long_flags: "--interactive --login --no-config --no-execute --private",
        long_valued: "--debug --debug-output --features --init-command --profile --profile-startup",
        long_inline: "--command",
        ..SH
    },
    Interpreter {
        names: "python pypy",
        flags: "BbdEIiOPqRSsuvx",
        valued: "WX",
        inline: "c",
        long_valued: "--check-hash-based-pycs --jit",
        module: Some("-m"),
        ..BARE
    },
    Interpreter {
        names: "perl",
        flags: "01234567acdfglnpSsTtUWwX",
        valued: "I",
        attached: "CDFiMm",
        inline: "Ee",
        ..BARE
    },
    Interpreter {
        names: "ruby",
        flags: "01234567acdlnpSsUvWw",
        valued: "CEIr",
        attached: "Fi",
        inline: "e",
        long_flags: "--debug --disable-* --enable-* --jit --mjit --rjit --verbose --yjit -W:*",
        long_valued: "--disable --enable --encoding --external-encoding --internal-encoding",
        ..BARE
    },
    Interpreter {
        names: "php",
        flags: "CeHnq",
        valued: "cdtz",
        inline: "aBEFRrS",
        long_flags: "--no-php-ini",
        long_valued: "--define --php-ini",
        script: Some("-f"),
        operand: Operand::ScriptBeforeDashes,
        ..BARE
    },
    Interpreter { names: "lua", long_flags: "-E -i -v -W", valued: "el", ..BARE },
    Interpreter { names: "luajit", long_flags: "-E -i -v -O*", valued: "ejl", ..BARE },
    Interpreter {
        names: "java",
        long_flags: "-agentlib:* -agentpath:* -client -D* -d64 -da -da:* -disableassertions* -dsa \
            -ea -ea:* -enableassertions* -esa -javaagent:* -server -showversion -splash:* \
            -verbose* -X* --enable-preview --illegal-access=* --show-version",
        long_valued: "-classpath -cp -p --add-exports --add-modules --add-opens --add-reads \
            --class-path --enable-native-access --limit-modules --module-path --patch-module \
            --upgrade-module-path",
        long_inline: "-m --module",
        script: Some("-jar"),
        operand: Operand::Class,
        ..BARE
    },
    Interpreter {
        names: "node nodejs",
        long_flags: "--abort-on-uncaught-exception --allow-addons --allow-child-process \
            --allow-wasi --allow-worker --cpu-prof --disable-wasm-trap-handler \
            --disallow-code-generation-from-strings --enable-fips \
            --enable-network-family-autoselection --enable-source-maps --experimental-detect-module \
            --experimental-eventsource --experimental-fetch --experimental-import-meta-resolve \
            --experimental-json-modules --experimental-modules --experimental-network-imports \
            --experimental-permission --experimental-require-module --experimental-sqlite \
            --experimental-strip-types --experimental-transform-types --experimental-vm-modules \
            --experimental-wasm-modules --experimental-websocket --expose-gc --expose-internals \
            --expose_gc --force-context-aware --force-fips --frozen-intrinsics --gc-interval=* \
            --harmony* --heap-prof --huge-max-old-generation-size --insecure-http-parser --inspect \
            --inspect-brk --inspect-brk=* --inspect-wait --inspect-wait=* --inspect=* \
            --interpreted-frames-native-stack --jitless --max-old-space-size=* \
            --max-semi-space-size=* --max_old_space_size=* --max_semi_space_size=* --no-* \
            --openssl-legacy-provider --openssl-shared-config --optimize-for-size \
            --optimize_for_size --pending-deprecation --perf-basic-prof --permission \
            --preserve-symlinks --preserve-symlinks-main --prof --report-compact \
            --report-exclude-network --report-on-fatalerror --report-on-signal \
            --report-uncaught-exception --stack-size=* --stack-trace-limit=* --throw-deprecation \
            --tls-max-v1.* --tls-min-v1.* --trace-deprecation --trace-exit --trace-gc \
            --trace-promises --trace-sigint --trace-sync-io --trace-tls --trace-uncaught \
            --trace-warnings --track-heap-objects --use-bundled-ca --use-openssl-ca --use-strict \
            --use-system-ca --watch --watch-preserve-output --zero-fill-buffers",
        long_valued: "-C -r --allow-fs-read --allow-fs-write --conditions --cpu-prof-dir \
            --cpu-prof-interval --cpu-prof-name --debug-port --diagnostic-dir --disable-proto \
            --disable-warning --dns-result-order --env-file --env-file-if-exists \
            --experimental-default-type --experimental-loader --experimental-policy \
            --heap-prof-dir --heap-prof-interval --heap-prof-name --heapsnapshot-near-heap-limit \
            --heapsnapshot-signal --icu-data-dir --import --inspect-port --inspect-publish-uid \
            --loader --max-http-header-size --network-family-autoselection-attempt-timeout \
            --openssl-config --policy-integrity --redirect-warnings --report-dir \
            --report-directory --report-filename --report-signal --require --secure-heap \
            --secure-heap-min --title --tls-cipher-list --tls-keylog --trace-event-categories \
            --trace-event-file-pattern --unhandled-rejections --use-largepages --v8-pool-size \
            --watch-path",
        long_inline: "-e -p -pe --eval --print --run --test",
        ..BARE
    },
];
