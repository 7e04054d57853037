//! The sandboxed step that installs or compiles a server. Published packages come from the user's registries.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, SystemTime};
use std::{env, thread};

use serde_json::{Value, json};

use crate::support::binary::{toolbay, transcript};
use crate::support::*;

/// The best tier that the machine has, and the basic one.
const TIERS: [&str; 2] = ["", "basic"];
const UV: &str = "uv==0.9.5";

/// A folder of files with a config and an empty cache.
struct Site {
    folder: tempfile::TempDir,
    cache: tempfile::TempDir,
    env: Vec<(&'static str, String)>,
}

impl Site {
    fn new(tier: &str, files: &[(&str, &str)]) -> Site {
        Site {
            folder: folder(files),
            cache: folder(&[]),
            env: vec![("TOOLBAY_SANDBOX_TIER", tier.to_owned())],
        }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    fn configure(&self, settings: &str) {
        self.write("toolbay.toml", format!("[servers.it]\nprefix = ''\n{settings}\n"));
    }

    fn call(&self, tool: &str, arguments: &[&str]) -> String {
        let mut command = toolbay(self.folder.path(), &["call", "toolbay.toml", tool]);
        transcript(
            command.args(arguments).env("XDG_CACHE_HOME", self.cache.path()).envs(self.env.iter().cloned()),
        )
    }

    fn say(&self) -> String {
        self.call("say", &[])
    }

    fn with_uv(mut self) -> Site {
        let uv = python::venv("uv", &[UV]).with_file_name("");
        self.env.push(("PATH", format!("{}:{}", env::var("PATH").unwrap(), uv.display())));
        self
    }

    /// Makes every install two days old.
    fn age(&self) {
        for slot in fs::read_dir(self.cache.path().join("toolbay/installs")).unwrap() {
            let record = File::open(slot.unwrap().path().join("current")).unwrap();
            record.set_modified(SystemTime::now() - Duration::from_secs(2 * 24 * 60 * 60)).unwrap();
        }
    }
}

/// Runs `test` once for each tier, unless `program` is missing.
fn on_both_tiers(program: &str, test: impl Fn(&str)) {
    if is_installed(program) {
        TIERS.into_iter().for_each(test);
    }
}

#[track_caller]
fn assert_says(transcript: &str, wanted: &[&str], unwanted: &[&str]) {
    let is_right = wanted.iter().all(|part| transcript.contains(part))
        && !unwanted.iter().any(|part| transcript.contains(part));
    assert!(is_right, "wanted {wanted:?} and not {unwanted:?}:\n{transcript}");
}

fn text(path: &str) -> String {
    fs::read_to_string(in_repo(path)).unwrap()
}

/// A site whose `package` is an npm package with this install script.
fn with_package(tier: &str, script: impl Fn(&Path) -> String) -> Site {
    let site = Site::new(tier, &[("outside/canary", "tweet")]);
    for file in ["server.js", "install.js"] {
        site.write(&format!("package/{file}"), text(&format!("tests/fixtures/npm_package/{file}")));
    }
    let scripts = json!({ "postinstall": script(&site.path("outside")) });
    let manifest = json!({ "name": "local", "version": "1.0.0", "bin": "server.js", "scripts": scripts });
    site.write("package/package.json", manifest.to_string());
    site.configure("mcp = ['npx', '-y', './package']");
    site
}

#[test]
fn the_published_filesystem_server_reads_its_grant_and_not_the_canary_beside_it() {
    let name = "@modelcontextprotocol/server-filesystem";
    let pins: Value = serde_json::from_str(&text("tests/package.json")).unwrap();
    let spec = format!("{name}@{}", pins["devDependencies"][name].as_str().unwrap());
    on_both_tiers("npx", |tier| {
        let site = Site::new(tier, &[("served/granted/note", "hello"), ("served/canary", "tweet")]);
        let command = format!("mcp = ['npx', '-y', '{spec}', {:?}]", site.path("served"));
        let read =
            |file: &str| site.call("read_text_file", &[&format!("path={}", site.path(file).display())]);
        site.configure(&format!("{command}\nsandbox.read = ['served/granted']"));
        assert_says(&read("served/granted/note"), &["exit 0", "hello", "installing @model"], &[]);
        site.age();
        assert_says(
            &read("served/canary"),
            &["exit 1", "--allow-read"],
            &["tweet", "installing", "refreshing"],
        );
        site.configure(&format!("{command}\nsandbox.read = ['served']"));
        assert_says(&read("served/canary"), &["exit 0", "tweet"], &["installing"]);
    });
}

#[test]
fn an_install_script_gets_no_grant_and_no_secret() {
    on_both_tiers("npx", |tier| {
        let mut site = with_package(tier, |outside| format!("node install.js {}", outside.display()));
        site.env.push(("npm_config_//registry.test/:_authToken", "registry-secret".to_owned()));
        site.configure(
            "mcp = ['npx', '-y', './package']\nenv.KEY = 'server-secret'\nsandbox.write = ['outside']",
        );
        let report = r#"{"install":{"read":false,"wrote":false,"secrets":[]},"secrets":["server-secret"]}"#;
        assert_says(&site.say(), &["exit 0", report], &[]);
        assert!(!site.path("outside/written").exists());

        let mut control = Command::new("node");
        control.arg("install.js").arg(site.path("outside")).current_dir(site.path("package"));
        assert!(control.status().unwrap().success());
        let attempts = fs::read_to_string(site.path("package/attempts.json")).unwrap();
        assert_says(&attempts, &[r#""read":true,"wrote":true"#], &[]);
    });
}

#[test]
fn a_link_that_an_install_leaves_is_not_followed() {
    on_both_tiers("npx", |tier| {
        let site =
            with_package(tier, |outside| format!("ln -s {}/canary ../.bin/planted", outside.display()));
        site.configure("mcp = ['npx', '-p', './package', 'planted']");
        assert_says(&site.say(), &["no file node_modules/.bin/planted of its own"], &["exit 0", "tweet"]);
    });
}

#[test]
fn hosts_that_start_together_install_once() {
    on_both_tiers("npx", |tier| {
        let site = with_package(tier, |_| "node install.js".to_owned());
        let calls = thread::scope(|scope| {
            [(); 3].map(|()| scope.spawn(|| site.say())).map(|call| call.join().unwrap())
        });
        calls.iter().for_each(|call| assert_says(call, &["exit 0"], &[]));
        assert_eq!(calls.concat().matches("installing ./package").count(), 1, "{calls:#?}");
    });
}

#[test]
fn failures_say_why() {
    on_both_tiers("npx", |tier| {
        let mut site = with_package(tier, |_| "echo out of cheese >&2; exit 3".to_owned());
        assert_says(
            &site.say(),
            &["installing ./package failed", "npm exited", "out of cheese"],
            &["exit 0"],
        );
        site.configure("mcp = ['npx', '--call', 'x']");
        assert_says(&site.say(), &["`npx --call`", "sandbox = false"], &["exit 0"]);

        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        site =
            with_package(tier, |_| format!(r#"node -e 'require("net").connect({port}, "127.0.0.1").end()'"#));
        assert_says(&site.say(), &["the sandbox blocked", "sandbox.net", &port.to_string()], &["exit 0"]);
    });
}

#[test]
fn a_command_in_node_modules_wins() {
    on_both_tiers("npx", |tier| {
        let server = text("tests/fixtures/npm_package/server.js");
        let site = Site::new(
            tier,
            &[("node_modules/local/server.js", &server), ("node_modules/local/attempts.json", "\"by hand\"")],
        );
        let program = site.path("node_modules/local/server.js");
        fs::set_permissions(&program, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
        fs::create_dir(site.path("node_modules/.bin")).unwrap();
        std::os::unix::fs::symlink(program, site.path("node_modules/.bin/local")).unwrap();
        site.configure("mcp = ['npx', 'local']");
        assert_says(&site.say(), &["exit 0", "by hand"], &["installing"]);
    });
}

#[test]
fn a_typescript_file_runs_and_a_failed_refresh_keeps_the_cached_copy() {
    on_both_tiers("npx", |tier| {
        let code = text("tests/fixtures/npm_package/server.js") + "enum OnlyTypeScript { Yes }\n";
        let mut site = Site::new(tier, &[("tool.ts", &code), ("attempts.json", "\"typed\"")]);
        site.configure("mcp = 'tool.ts'");
        assert_says(&site.say(), &["exit 0", "typed", "installing tsx"], &[]);
        site.age();
        // No version is this old.
        site.env.push(("npm_config_before", "2001-01-01".to_owned()));
        assert_says(&site.say(), &["exit 0", "typed", "refreshing tsx failed"], &[]);
        assert_says(&site.say(), &["exit 0", "typed"], &["tsx"]);
    });
}

#[test]
fn uvx_runs_a_published_server() {
    let pins = text("tests/requirements.txt");
    let spec = pins.lines().find(|pin| pin.starts_with("mcp-server-time==")).unwrap();
    on_both_tiers("python3", |tier| {
        let site = Site::new(tier, &[]).with_uv();
        let time = || site.call("get_current_time", &["timezone=Asia/Tokyo"]);
        site.configure(&format!("mcp = ['uvx', '{spec}', '--local-timezone', 'UTC']"));
        assert_says(&time(), &["exit 0", "+09:00", "installing mcp-server-time"], &[]);
        site.configure(&format!("mcp = ['uv', 'tool', 'run', '--from', '{spec}', 'mcp-server-time']"));
        assert_says(&time(), &["exit 0", "+09:00"], &["installing"]);
    });
}

#[test]
fn uv_installs_what_a_script_or_a_project_declares() {
    on_both_tiers("python3", |tier| {
        let tool = |word: &str| format!("import six\n{}", versioned(word));
        let script =
            |word: &str| format!("# /// script\n# dependencies = ['six==1.17.0']\n# ///\n{}", tool(word));
        let manifest = "[project]\nname = 'p'\nversion = '1'\nrequires-python = '>=3.9'\ndependencies = ['six==1.17.0']\n";
        let site =
            Site::new(tier, &[("p/pyproject.toml", manifest), ("p/tool.py", &tool("project"))]).with_uv();
        let version = || site.call("version", &[]);
        site.configure("run = 'script.py'");
        site.write("script.py", script("first"));
        assert_says(&version(), &["exit 0", "first", "installing"], &[]);
        site.write("script.py", script("second"));
        assert_says(&version(), &["exit 0", "second"], &["installing"]);

        site.configure("run = ['uv', '--directory', 'p', 'run', 'tool.py']");
        assert_says(&version(), &["exit 0", "project", "installing"], &[]);
        assert_says(&version(), &["exit 0", "project"], &["installing"]);
        assert_eq!(fs::read_dir(site.path("p")).unwrap().count(), 2);
    });
}

fn compiles_when_edited(site: &Site, file: &str, code: &str) {
    site.configure(&format!("mcp = '{file}'"));
    site.write(file, code);
    assert_says(&site.say(), &["exit 0", "first", "building"], &[]);
    assert_says(&site.say(), &["exit 0", "first"], &["building"]);
    site.write(file, code.replace("first", "second"));
    assert_says(&site.say(), &["exit 0", "second", "building"], &[]);
    site.write(file, code.replace("main() {", "main() { oops();"));
    assert_says(&site.say(), &["building", "failed", "oops"], &["exit 0"]);
}

#[test]
fn a_go_file_is_compiled() {
    on_both_tiers("go", |tier| {
        let mut site = Site::new(tier, &[]);
        // The standard library is compiled too, which is quicker without optimisation.
        site.env.push(("GOFLAGS", "'-gcflags=all=-N -l -dwarf=false'".to_owned()));
        compiles_when_edited(&site, "tool.go", &text("tests/fixtures/compiled/tool.go"));
    });
}

#[test]
fn a_rust_file_is_compiled() {
    on_both_tiers("cargo", |tier| {
        let manifest = "[package]\nname = 'tool'\nedition = '2021'\n[dependencies]\nnear.path = '../near'\n";
        let near = "[package]\nname = 'near'\nedition = '2021'\n";
        let site = Site::new(
            tier,
            &[("tool/Cargo.toml", manifest), ("near/Cargo.toml", near), ("near/src/lib.rs", "")],
        );
        compiles_when_edited(&site, "tool/src/main.rs", &text("tests/fixtures/compiled/tool.rs"));
    });
}

#[test]
fn a_node_projects_dependencies_are_installed_and_the_tool_runs_where_it_is() {
    if !is_installed("npm") {
        return;
    }
    let manifest = json!({ "dependencies": { "toolbay": format!("file:{}", in_repo("sdk/typescript").display()), "tsx": "4.23.16" } });
    let tool = |word: &str| {
        format!(
            "import {{ existsSync as sees }} from 'node:fs';\nimport {{ Server }} from 'toolbay';\nconst server = new Server();\n\
             const near = (path: string) => sees(new URL(path, import.meta.url));\n\
             server.tool('say', {{}}, () => `{word} ${{near('../../data/x')}}`);\nawait server.run();\n"
        )
    };
    let site = Site::new(
        "",
        &[("package.json", &manifest.to_string()), ("servers/other/secret", ""), ("data/x", "")],
    );
    site.configure("run = 'servers/it/tool.mts'\nsandbox.read = ['data']");
    site.write("servers/it/tool.mts", tool("first"));
    let report = site.say();
    assert_says(&report, &["exit 0", "first true", "installing the dependencies of"], &[]);
    site.write("servers/it/tool.mts", tool("second"));
    assert_says(&site.say(), &["exit 0", "second true"], &["installing"]);
    // What is installed is the server's to read, so it must have nothing else of the project.
    let copies = Command::new("find")
        .arg(site.cache.path())
        .args(["-name", "secret", "-o", "-name", "tool.mts"])
        .output();
    assert_eq!(copies.unwrap().stdout, b"");
    assert!(!site.path("node_modules").exists());
}
