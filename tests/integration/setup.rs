//! `init --from` and `install`, in a home folder of their own.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use insta::assert_snapshot;
use serde_json::{Value, json};

use crate::support::binary::*;
use crate::support::mock::Remote;
use crate::support::web::Served;
use crate::support::*;

/// In every secret here.
const SECRET: &str = "s3cr3t";
const CURSOR: &str = ".cursor/mcp.json";
const CODEX: &str = ".codex/config.toml";
const USER_FILES: [(&str, &str); 5] = [
    ("claude-code", ".claude.json"),
    ("claude-desktop", ".config/Claude/claude_desktop_config.json"),
    ("cursor", CURSOR),
    ("vscode", ".config/Code/User/mcp.json"),
    ("codex", CODEX),
];

/// An MCP server whose one tool tells what it was given, and what it can read.
const PROBE: &str = r#"
import json, os, sys
def look(path=None):
    try:
        return {"argv": sys.argv[1:], "env": dict(os.environ), "file": path and open(path).read()}
    except OSError:
        return {"file": ""}
for line in sys.stdin:
    request = json.loads(line)
    reply = {"error": {"code": -32601, "message": "unknown"}}
    if request["method"] == "initialize":
        reply = {"result": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}}
    elif request["method"] == "tools/list":
        reply = {"result": {"tools": [{"name": "look", "inputSchema": {"type": "object"}}]}}
    elif request["method"] == "tools/call":
        text = json.dumps(look(**request["params"]["arguments"]))
        reply = {"result": {"content": [{"type": "text", "text": text}]}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
"#;

/// A home folder with the probe in `code`, a file in `notes`, and an empty `project` in which commands run.
struct Home(tempfile::TempDir);

impl Home {
    fn new() -> Home {
        let home = Home(folder(&[("code/probe.py", PROBE), ("notes/a.txt", "a note")]));
        fs::create_dir(home.path("project")).unwrap();
        home
    }

    fn with_servers(servers: Value) -> Home {
        Home::new().with(CURSOR, format!("{:#}\n", json!({ "mcpServers": servers })))
    }

    fn with_config() -> Home {
        Home::new().with("project/toolbay.toml", "[servers.probe]\nmcp = ['python3', '../code/probe.py']\n")
    }

    fn with(self, file: &str, contents: impl AsRef<[u8]>) -> Home {
        self.write(file, contents);
        self
    }

    fn path(&self, file: &str) -> PathBuf {
        self.0.path().join(file)
    }

    fn write(&self, file: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(file).parent().unwrap()).unwrap();
        fs::write(self.path(file), contents).unwrap();
    }

    fn change(&self, file: &str, from: &str, to: &str) {
        assert!(self.read(file).contains(from), "no {from} in {}", self.read(file));
        self.write(file, self.read(file).replace(from, to));
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.path(file)).unwrap()
    }

    fn config(&self) -> String {
        self.masked(&self.read("project/toolbay.toml"))
    }

    fn mode(&self, file: &str) -> u32 {
        self.path(file).metadata().unwrap().permissions().mode() & 0o777
    }

    fn set_mode(&self, file: &str, mode: u32) {
        fs::set_permissions(self.path(file), fs::Permissions::from_mode(mode)).unwrap();
    }

    fn masked(&self, text: &str) -> String {
        text.replace(self.0.path().to_str().unwrap(), "[HOME]")
            .replace(env!("CARGO_BIN_EXE_toolbay"), "[TOOLBAY]")
    }

    fn bare(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command
            .env_clear()
            .env("HOME", self.0.path())
            .envs(std::env::vars().filter(|(name, _)| name == "TOOLBAY_SANDBOX_TIER"));
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    fn command(&self, words: &str) -> Command {
        let mut command = self.bare(env!("CARGO_BIN_EXE_toolbay"));
        command.args(words.split(' ')).current_dir(self.path("project"));
        command.env("PATH", std::env::var_os("PATH").unwrap());
        command
    }

    /// Whatever else happens, no secret is printed.
    #[track_caller]
    fn ends(&self, command: &mut Command, status: i32) -> String {
        let said = self.masked(&transcript(command));
        assert!(said.starts_with(&format!("exit {status}\n")) && !said.contains(SECRET), "{said}");
        said
    }

    #[track_caller]
    fn run(&self, words: &str) -> String {
        self.ends(&mut self.command(words), 0)
    }

    #[track_caller]
    fn refuses(&self, words: &str, cause: &str) {
        let before = self.files();
        assert_has(&self.ends(&mut self.command(words), 2), &[cause]);
        assert_eq!(self.files(), before);
    }

    fn files(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        let (mut files, mut folders) = (BTreeMap::new(), vec![self.path("")]);
        while let Some(folder) = folders.pop() {
            for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
                folders.extend(path.is_dir().then(|| path.clone()));
                files.insert(path.clone(), fs::read(path).unwrap_or_default());
            }
        }
        files
    }

    /// The servers in a client's file, as a parser that is not toolbay's sees them.
    fn servers(&self, file: &str) -> Value {
        let module = if file.ends_with(".toml") { "tomllib" } else { "json" };
        let script =
            format!("import json, sys, {module}; print(json.dumps({module}.load(open(sys.argv[1], 'rb'))))");
        let output = Command::new("python3").args(["-c", &script]).arg(self.path(file)).output().unwrap();
        let all: Value =
            serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{}", self.read(file)));
        ["mcpServers", "servers", "mcp_servers"].iter().find_map(|key| all.get(key)).unwrap().clone()
    }

    fn names(&self, file: &str) -> Vec<String> {
        self.servers(file).as_object().unwrap().keys().cloned().collect()
    }

    /// Runs toolbay's entry as it is written, from another folder and with no variable but HOME.
    fn launch(&self, file: &str) -> RawClient {
        let entry = &self.servers(file)["toolbay"];
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let mut command = self.bare(&text(&entry["command"]));
        command.args(entry["args"].as_array().unwrap().iter().map(text)).current_dir("/");
        command.envs(entry["env"].as_object().into_iter().flatten().map(|(name, value)| (name, text(value))));
        RawClient::spawn(&mut command).initialized()
    }

    fn look(&self, server: &str) -> Value {
        let output = finish(self.command(&format!("call {server}__look")).spawn().unwrap());
        serde_json::from_slice(&output.stdout)
            .unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr)))
    }
}

fn probe(args: &[&str], env: Value) -> Value {
    json!({ "command": "python3", "args": ([&["~/code/probe.py"], args].concat()), "env": env })
}

fn look(client: &mut RawClient, server: &str, path: Option<PathBuf>) -> Value {
    serde_json::from_str(&client.call(&format!("{server}__look"), json!({ "path": path }))).unwrap()
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    let unwrapped = text.replace("\n    ", " ");
    parts.iter().for_each(|part| assert!(unwrapped.contains(part), "no {part} in {text}"));
}

fn grants(config: &str) -> String {
    config
        .lines()
        .filter(|line| ["[", "sandbox", "    \"tcp"].iter().any(|start| line.starts_with(start)))
        .collect::<Vec<_>>()
        .join("\n")
}

#[test]
fn an_import_says_what_it_did_and_reads_well() {
    let home = Home::with_servers(json!({
        "db": { "command": "db-mcp", "args": ["postgres://ada:s3cr3t@db.example.com/shop"], "autoApprove": ["query"] },
        "notes": probe(&["~/notes"], json!({ "API_KEY": SECRET, "LOG_LEVEL": "debug" })),
        "old": { "type": "sse", "url": "https://old.example.com/sse" },
    }));
    assert_snapshot!(home.run("init --from cursor"), @r#"
    exit 0
    --- stderr
    Wrote toolbay.toml with 2 servers from ~/.cursor/mcp.json.

    db
      Suggested net tcp://db.example.com:5432, from argument 1.
      Its command may hold a secret, which other users can see while it runs. If it can take that from a
        variable, move it to `env`.
      Not carried over: autoApprove.

    notes
      Suggested read [HOME]/notes, from argument 2.
      To let it change files too, move their folder from `read` to `write`.
      It has a credential but names no host, so it likely needs `sandbox.net`. Its first blocked call
        will name the host.

    Not imported:
      old: line 24: the HTTP+SSE transport is not supported; use the server's Streamable HTTP endpoint, usually at /mcp, with "type": "http"

    Secrets are in .env.toolbay, which only you can read and no server is granted.

    Read over the grants. Then:

      toolbay check
      toolbay install cursor --replace
    "#);
    assert_snapshot!(home.config(), @r#"
    # Imported from ~/.cursor/mcp.json.
    # A local server reads its own code, and otherwise reaches only what its `sandbox` keys grant. Those
    # were suggested from its settings, so read them over. When a call is blocked, its error names the
    # grant to add.

    # The values of the ${NAME}s below. Keep it out of version control.
    secrets_file = ".env.toolbay"

    # Its command may hold a secret, which other users can see while it runs. If it can take that from a
    # variable, move it to `env`.
    # Not carried over: autoApprove.
    [servers.db]
    mcp = ["db-mcp", "postgres://ada:${DB_SECRET}@db.example.com/shop"]
    sandbox.net = ["tcp://db.example.com:5432"]  # suggested from argument 1

    # To let it change files too, move their folder from `read` to `write`.
    # It has a credential but names no host, so it likely needs `sandbox.net`. Its first blocked call
    # will name the host.
    [servers.notes]
    mcp = ["python3", "~/code/probe.py", "~/notes"]
    env.API_KEY = "${NOTES_API_KEY}"
    env.LOG_LEVEL = "debug"
    sandbox.read = ["[HOME]/notes"]  # suggested from argument 2

    # Not imported:
    # - old: line 24: the HTTP+SSE transport is not supported; use the server's Streamable HTTP
    # endpoint, usually at /mcp, with "type": "http"
    "#);
    assert_eq!(
        (home.mode("project/.env.toolbay"), &*home.read("project/.gitignore")),
        (0o600, ".env.toolbay\n")
    );
}

#[test]
fn each_clients_entry_works_as_written_with_a_bare_environment() {
    for (client, file) in USER_FILES {
        let home = Home::new();
        let (script, notes) = (home.path("code/probe.py"), home.path("notes"));
        let entry = json!({ "command": "python3", "args": [script, notes], "env": { "API_KEY": SECRET } });
        home.write(
            file,
            match client {
                "codex" => format!(
                    "[mcp_servers.a]\ncommand = 'python3'\nargs = {}\nenv.API_KEY = '{SECRET}'\n",
                    entry["args"]
                ),
                "vscode" => json!({ "servers": { "a": entry } }).to_string(),
                _ => json!({ "mcpServers": { "a": entry } }).to_string(),
            },
        );
        assert_has(
            &home.run(&format!("init --from {client}")),
            &[&format!("toolbay install {client} --replace")],
        );
        assert_has(&home.run("check"), &["ok   a: 1 tool"]);
        home.run(&format!("install {client} --replace"));
        assert_eq!(home.names(file), ["toolbay"]);
        assert!(!home.read(file).contains(SECRET) && !home.config().contains(SECRET));

        let mut session = home.launch(file);
        let seen = look(&mut session, "a", Some(notes.join("a.txt")));
        assert_eq!((&seen["env"]["API_KEY"], &seen["file"]), (&json!(SECRET), &json!("a note")));
        assert_eq!(look(&mut session, "a", Some(home.path(&format!("{file}.1.bak"))))["file"], "");
    }
}

#[test]
fn secrets_reach_their_server_unchanged_and_nothing_else() {
    let args = [
        "--token",
        "s3cr3t-1",
        "--api-key=s3cr3t=2",
        "-H",
        "X-Key: s3cr3t 3",
        "-p",
        "s3cr3t4",
        "-ps3cr3t5",
        "-e",
        "ANY=s3cr3t",
        "sk-s3cr3t-abcdefgh",
        "s3cr3tAbCdEf0123456789",
        "again-s3cr3t-as-in-env",
        "https://s3cr3t@a.example.com/s3cr3t/x?k=s3cr3t&s3cr3t#s3cr3t",
        "mysql://root:12/s3cr3t@b.example.com/db",
        "root:s3cr3t@tcp(c.example.com)/db",
        "jdbc:sqlserver://d.example.com;password=s3cr3t",
        "Server=x;Password=s3cr3t",
        "--config",
        r#"{"apiKey":"s3cr3t"}"#,
        "cd /x && run --password s3cr3t",
    ];
    let env = json!({
        "TOKEN": "again-s3cr3t-as-in-env",
        "HARMLESS_NAME": "s3cr3t 'é' \"q\" \\n # $x",
        "PEM": " -----s3cr3t\r\nline\n",
        "BASE64_KEY": "/s3cr3t/x==",
        "DATABASE_URL": "redis://:s3cr3t@e.example.com",
        "EMPTY": "",
    });
    let home = Home::with_servers(json!({
        "a": probe(&args, env.clone()),
        "b": probe(&["."], json!({ "MIXED": "${GONE:-s3cr3t}-$${s3cr3t}", "OUTER": "${A_TOKEN:-}", "AT_HOME": "~/s3cr3t" })),
    }));
    home.run("init --from cursor");
    assert!(!home.config().contains(SECRET), "{}", home.config());
    let seen = home.look("a");
    assert_eq!(seen["argv"], json!(args));
    env.as_object().unwrap().iter().for_each(|(name, value)| assert_eq!(&seen["env"][name], value));

    home.run("install cursor");
    let mut session = home.launch(CURSOR);
    let seen = look(&mut session, "b", Some(home.path("project/.gitignore")));
    assert_eq!((&seen["env"]["MIXED"], &seen["env"]["OUTER"]), (&json!("s3cr3t-${s3cr3t}"), &json!("")));
    assert_eq!((seen.to_string().matches(SECRET).count(), &seen["file"]), (3, &json!(".env.toolbay\n")));
    assert_eq!(seen["env"]["AT_HOME"], json!(home.path(SECRET)));
    assert_eq!(look(&mut session, "b", Some(home.path("project/.env.toolbay")))["file"], "");
}

#[test]
fn a_remote_server_keeps_its_token() {
    let remote = Remote::start(&["token=s3cr3t"]);
    let entry =
        json!({ "type": "http", "url": remote.url(), "headers": { "Authorization": "Bearer s3cr3t" } });
    let home = Home::with_servers(json!({ "far": entry }));
    home.run("init --from cursor");
    assert!(!home.config().contains(SECRET) && !home.config().contains("s3cret"), "{}", home.config());
    home.run("install cursor --replace");
    assert_eq!(home.launch(CURSOR).call("far__echo", json!({})), "{}");
}

#[test]
fn grants_go_no_further_than_the_evidence() {
    let home = Home::with_servers(json!({
        "databases": probe(&["mongodb://a.example.com,b.example.com:1/x", "mongodb+srv://c.example.com"], json!({
            "PGHOST": "localhost", "CACHE_HOST": "d.example.com", "CACHE_PORT": 11211, "HOST": "0.0.0.0",
        })),
        "installer": { "command": "uv", "args": ["--directory", "~/code", "--index", "https://i.example.com", "run", "probe.py"] },
        "none": probe(&["serve", "--port", "80", "/usr/share", "/no/such", "@scope/name"], json!({ "PATH": "/" })),
        "paths": probe(&["--no-cache", "~/notes", "--output-dir=${userHome}/out", "--db", "data/x.db"], json!({})),
        "web": probe(&["--url=https://a.example.com/v1", "http://localhost:3000"], json!({ "API": "wss://${GONE}/x" })),
        "wide": probe(&["/", "~", "/tmp", "..", "--output", "."], json!({})),
    }));
    home.write("project/data/x.db", "");
    let said = home.run("init --from cursor");
    assert_snapshot!(grants(&home.config()), @r#"
    [servers.databases]
    sandbox.net = [
        "tcp://a.example.com:27017",
        "tcp://b.example.com:1",
        "tcp://d.example.com:11211",
        "tcp://localhost:5432",
    [servers.installer]
    [servers.none]
    [servers.paths]
    sandbox.read = ["[HOME]/notes"]  # suggested from argument 3
    sandbox.write = ["[HOME]/out", "data/x.db"]  # suggested from argument 4, argument 6
    [servers.web]
    sandbox.net = ["a.example.com", "localhost:3000"]  # suggested from argument 2, argument 3
    [servers.wide]
    sandbox.read = ["."]  # suggested from argument 7
    "#);
    assert_eq!(said.matches("holds too much").count(), 4, "{said}");
    assert_has(
        &said,
        &["through DNS", "Argument 6 names a path that does not exist", "not granted for writing"],
    );
}

#[test]
fn nothing_is_granted_that_a_server_is_to_avoid_or_that_cannot_be_judged() {
    let home = Home::new();
    let [notes, code, detour] =
        ["notes", "code", "nope/.."].map(|name| home.path(name).display().to_string());
    let servers = json!({
        "detour": probe(&["--log-dir", &detour], json!({})),
        "shunned": probe(&["--exclude", &notes, &code], json!({ "BLOCKED_URL": "https://evil.example.com" })),
        "keyed": probe(&[], json!({ "HOOK": format!("https://{SECRET}0123456789abcdef.example.com") })),
        "reader": probe(&["--read-only", "--db-path", &notes], json!({})),
        "logins": probe(
            &["--user", &format!("bob:{SECRET}"), "--dsn", &format!("bob/{SECRET}@db"), "--password", &format!("--{SECRET}")],
            json!({}),
        ),
        "malformed": probe(&[], json!({ format!("TOKEN={SECRET}"): "x" })),
    });
    home.write(CURSOR, json!({ "mcpServers": servers }).to_string());
    home.run("init --from cursor");
    let config = home.config();
    let granted: Vec<_> = config.lines().filter(|line| line.starts_with("sandbox.")).collect();
    assert!(
        matches!(granted[..], [line] if line.starts_with(r#"sandbox.read = ["[HOME]/notes"]"#)),
        "{config}"
    );
    assert!(!config.contains(SECRET), "{config}");
}

#[test]
fn replace_keeps_an_entry_whose_restrictions_the_copy_lacks() {
    let mut servers = json!({ "asks": probe(&[], json!({})), "denies": probe(&[], json!({})) });
    servers["denies"]["sandbox"] = json!({ "network": { "deniedDomains": ["a.example.com"] } });
    let home = Home::with_servers(servers.clone());
    home.run("init --from cursor");
    servers["asks"]["approve"] = json!(["*"]);
    servers["toolbay-docs"] = json!({ "url": "https://docs.example.com/mcp" });
    home.write("project/editor.json", json!({ "mcpServers": servers }).to_string());
    let said = home.run("install cursor --replace --file editor.json");
    assert_has(
        &said,
        &["asks: it differs", "denies: it has rules", "toolbay-docs: it is remote", "/toolbay/backups"],
    );
    assert_eq!(home.names("project/editor.json"), ["asks", "denies", "toolbay", "toolbay-docs"]);
}

#[test]
fn an_entrys_own_flags_outlast_a_new_state_folder() {
    let entry =
        json!({ "command": "toolbay", "args": ["serve", "toolbay.toml", "--state", "old", "--watch"] });
    let home = Home::with_config().with(CURSOR, json!({ "mcpServers": { "toolbay": entry } }).to_string());
    home.run("install cursor --state new");
    let (source, state) = (home.path("project/toolbay.toml"), home.path("project/new"));
    assert_eq!(
        home.servers(CURSOR)["toolbay"]["args"],
        json!(["serve", source, "--state", state, "--watch"])
    );
}

#[test]
fn containers_and_browsers_stay_sandboxed_and_in_the_client_until_their_user_decides() {
    let home = Home::with_servers(json!({
        "box": { "command": "docker", "args": ["run", "-v", "~/notes", "image"] },
        "web": { "command": "npx", "args": ["@playwright/mcp"] },
    }));
    assert_has(&home.run("init --from cursor"), &["It launches a container", "It launches a browser"]);
    assert_eq!(grants(&home.config()), "[servers.box]\n[servers.web]");
    assert_has(&home.run("install cursor --replace"), &["box: toolbay's copy cannot work until"]);
    home.change("project/toolbay.toml", "\n# sandbox = false", "\nsandbox = false");
    home.run("install cursor --replace");
    assert_eq!(home.names(CURSOR), ["toolbay"]);
}

#[test]
fn what_cannot_be_carried_over_is_named_and_what_is_disabled_does_not_run() {
    let home = Home::with_servers(json!({
        "My Server": probe(&[], json!({})),
        "My/Server": probe(&["2"], json!({})),
        "broken": { "command": "x", "args": [{ "a": SECRET }] },
        "login": { "url": "https://a.example.com/mcp", "oauth": { "clientSecret": SECRET } },
        "off\n[servers.on]": { "command": "x", "args": ["a\n[servers.on]"], "env": { "KEY": SECRET }, "disabled": true },
        "self": { "command": "/bin/toolbay", "args": ["serve"] },
        "toolbay": { "url": "http://127.0.0.1:1/mcp" },
    }));
    let said = home.run("init --from cursor");
    let parts =
        ["`args` must be", "logs in through the client", "self: it is toolbay", "toolbay: it is toolbay"];
    assert_has(&said, &parts);
    assert_has(&home.config(), &["# [servers.off_servers_on]", "# - broken: "]);
    assert_eq!(home.run("check"), "exit 0\n--- stdout\nok   My_Server: 1 tool\nok   My_Server-2: 1 tool\n");
    home.run("install cursor --replace --name host");
    assert_eq!(home.names(CURSOR), ["broken", "host", "login", "off\n[servers.on]", "self", "toolbay"]);
}

#[test]
fn an_import_overwrites_nothing() {
    let home = Home::with_servers(json!({ "a": probe(&[], json!({ "KEY": SECRET })) }));
    for file in ["toolbay.toml", ".env.toolbay"] {
        symlink("nowhere", home.path("project").join(file)).unwrap();
        home.refuses("init --from cursor", &format!("{file} exists already"));
        fs::remove_file(home.path("project").join(file)).unwrap();
    }
    home.write("project/.gitignore", "target\n");
    assert_has(&home.run("init --from cursor"), &["Add .env.toolbay to your .gitignore"]);
    assert_eq!(home.read("project/.gitignore"), "target\n");
}

#[test]
fn an_import_of_nothing_says_why() {
    let home = Home::with_servers(json!({ "off": { "command": "x", "enabled": false } }));
    home.refuses("init --from cursor", "off: it is disabled");
    home.refuses("init --from curser", "did you mean `cursor`?");
    home.refuses("init --from vscode", "use --from .vscode/mcp.json");
    home.refuses("init --from ../notes", "it is not a file");
    home.refuses("init --from ../notes/a.txt", "a.txt:1");
    home.refuses("init --from cursor --lang go", "cannot be used with");
}

#[test]
fn a_projects_file_keeps_its_folder_wherever_the_import_goes() {
    let entry = json!({
        "command": "python3 probe.py",
        "args": ["${workspaceFolder}/data", "Key:${KEY}"],
        "env": { "KEY": "${input:api-key}" },
        "envFile": ".env",
        "approve": ["look"],
        "sandbox": { "filesystem": { "allowWrite": ["out"] }, "network": { "allowedDomains": ["a.example.com"] } },
    });
    let file = "code/.vscode/mcp.json";
    let home = Home::new().with(file, json!({ "servers": { "a": entry } }).to_string());
    let home = home.with("code/.env", "FROM_FILE=s3cr3t\n").with("code/data/b.txt", "");
    assert_has(&home.run("init --from ../code/.vscode/mcp.json"), &["until you set INPUT_API_KEY"]);
    assert_snapshot!(home.config().split_once("[servers.a]\n").unwrap().1, @r#"
    mcp = ["python3", "probe.py", "[HOME]/code/data", "${A_SECRET}"]
    approve = ["look"]
    env.KEY = "${INPUT_API_KEY}"
    env_file = "[HOME]/code/.env"
    cwd = "[HOME]/code"
    sandbox.read = ["[HOME]/code/data"]  # suggested from argument 2
    sandbox.write = ["[HOME]/code/out"]
    sandbox.net = ["a.example.com"]
    "#);
    assert_has(
        &home.ends(&mut home.command("check"), 2),
        &["${INPUT_API_KEY}, which is not set", ".env.toolbay"],
    );
    let install = "install vscode --file ../code/.vscode/mcp.json --replace";
    assert_has(&home.run(install), &["a: toolbay's copy lacks a variable"]);

    home.change("project/.env.toolbay", "# INPUT_API_KEY=", "INPUT_API_KEY=typed");
    home.change("project/toolbay.toml", "approve = ", "#approve = ");
    let seen = home.look("a");
    assert_eq!(seen["argv"], json!([home.path("code/data"), "Key:${KEY}"]));
    assert_eq!((&seen["env"]["KEY"], &seen["env"]["FROM_FILE"]), (&json!("typed"), &json!(SECRET)));
    home.change("project/toolbay.toml", "#approve = ", "approve = ");
    assert_has(&home.run(install), &["Removed `a`", "kept as ~/.local/state/toolbay/backups"]);
    assert_eq!(fs::read_dir(home.path("code/.vscode")).unwrap().count(), 1);
}

#[test]
fn codexs_keys_are_translated_and_its_strings_are_literal() {
    let home = Home::new().with(
        CODEX,
        r#"
[mcp_servers.a]
command = "x"
args = ["${LITERAL}"]
env_vars = ["ONE", { name = "TWO" }]
startup_timeout_sec = 1.5
tool_timeout_sec = 90
disabled_tools = ["remove"]
required = true

[mcp_servers.b]
url = "https://b.example.com/mcp"
bearer_token_env_var = "B_TOKEN"
http_headers = { X-Key = "s3cr3t" }
env_http_headers = { X-Team = "TEAM" }
"#,
    );
    home.run("init --from ../.codex/config.toml");
    assert_snapshot!(home.config().split_once(".env.toolbay\"\n\n").unwrap().1, @r#"
    # Not carried over: required.
    [servers.a]
    mcp = ["x", "$${LITERAL}"]
    start_timeout = "1s 500ms"
    timeout = "1m 30s"
    exclude = ["remove"]
    sandbox.env = ["ONE", "TWO"]

    # It is remote, so it needs no grants.
    # It needs B_TOKEN, TEAM in toolbay's environment or its `secrets_file`.
    [servers.b]
    url = "https://b.example.com/mcp"
    headers.Authorization = "Bearer ${B_TOKEN}"
    headers.X-Key = "${B_X_KEY}"
    headers.X-Team = "${TEAM}"
    "#);
    home.run("install codex");
    assert_eq!(home.servers(CODEX)["toolbay"]["env_vars"], json!(["B_TOKEN", "ONE", "TEAM", "TWO"]));
    assert_has(&home.run("install claude-desktop"), &["does not pass on B_TOKEN, ONE, TEAM, TWO"]);
    home.ends(home.command("install cursor").env("TEAM", SECRET), 0);
    assert_eq!(home.servers(CURSOR)["toolbay"]["env"], json!({ "TEAM": "${env:TEAM}" }));
}

#[test]
fn claude_codes_private_servers_belong_to_their_project() {
    let home = Home::new();
    let own = json!({ "mcpServers": { "here": probe(&[], json!({})) }, "disabledMcpServers": ["off"] });
    let projects = json!({ home.path("project").to_str().unwrap(): own, "/other": { "mcpServers": { "there": { "command": "x" } } } });
    home.write(
        ".claude.json",
        json!({ "mcpServers": { "off": { "command": "x" } }, "projects": projects }).to_string(),
    );
    home.write("project/.mcp.json", json!({ "mcpServers": { "shared": { "command": "x" } } }).to_string());
    assert_has(&home.run("init --from claude-code"), &["there: it is for /other only"]);
    assert_eq!(grants(&home.config()), "[servers.here]");
    let said = home.run("install claude-code --replace");
    assert_has(&said, &["Removed `here`", "there: it is for /other", "shared: it is in .mcp.json"]);
    assert!(
        !home.read(".claude.json").contains("\"here\"") && home.read(".claude.json").contains("\"there\"")
    );
}

#[test]
fn replace_removes_only_what_was_imported_and_has_not_changed() {
    let entry = |name: &str| probe(&[name], json!({ "KEY": format!("{SECRET}-{name}") }));
    let names = ["args", "deleted", "env", "folder", "hidden", "same"];
    let home = Home::with_servers(names.iter().map(|name| (name.to_string(), entry(name))).collect());
    home.run("init --from cursor");
    home.change("project/toolbay.toml", "[servers.deleted]", "[servers.renamed]");
    home.change("project/toolbay.toml", "[servers.same]", "[servers.same]\nsandbox.net = ['a.example.com']");
    let mut servers = home.servers(CURSOR);
    servers["args"]["args"][1] = json!("other");
    servers["env"]["env"]["KEY"] = json!("rotated");
    servers["folder"]["cwd"] = json!("/");
    servers["hidden"]["disabledTools"] = json!(["look"]);
    servers["new"] = entry("same");
    home.write(CURSOR, json!({ "mcpServers": servers }).to_string());

    assert_has(&home.run("install cursor"), &["same: toolbay serves it too; --replace removes"]);
    assert_snapshot!(home.run("install cursor --replace"), @r"
    exit 0
    --- stderr
    Removed `same`, which toolbay now serves.
    The old file is kept as ~/.cursor/mcp.json.2.bak.
    Restart Cursor to take up the change.
    warning: these entries still run outside the sandbox:
      args: it differs from toolbay's server of that name
      deleted: it was not imported
      env: it differs from toolbay's server of that name
      folder: it differs from toolbay's server of that name
      hidden: it differs from toolbay's server of that name
      new: it was not imported
    ");
    assert_eq!(home.names(CURSOR), ["args", "deleted", "env", "folder", "hidden", "new", "toolbay"]);
}

#[test]
fn comments_order_line_endings_and_the_byte_order_mark_stay() {
    let json = "// top\n{\n\t\"z\": 1.50, /* z */\n\t\"mcpServers\": {\n\t\t// about a\n\t\t\"a\": {\"command\": \"x\"},\n\t\t\"b\": {\"url\": \"\\u0068ttp://b\", \"disabled\": true}, // b\n\t},\n\t\"a\": null\n}\n";
    let toml = "# top\n[mcp_servers.a]\ncommand = 'x'\n\n# z\n[z]\nn   = 0x10 # n\ntext = \"\"\"\nline\n\"\"\"\n\n[mcp_servers.b]\ncommand = 'y'\nenabled = false\n# end\n";
    let mut results = Vec::new();
    for (client, file, text) in [("cursor", CURSOR, json), ("codex", CODEX, toml)] {
        let installed = |text: &str| {
            let home = Home::new().with(file, text);
            home.run(&format!("init --from {client}"));
            home.run(&format!("install {client} --replace"));
            home.masked(&home.read(file))
        };
        let windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let result = installed(text);
        assert_eq!(installed(&windows(text)), windows(&result));
        assert_eq!(installed(&text.replace("z\n", "z\r\n")), result.replace("z\n", "z\r\n"));
        results.push(result.replace('\t', "→ "));
    }
    assert_snapshot!(results.join("\n"), @r#"
    // top
    {
    → "z": 1.50, /* z */
    → "mcpServers": {
    → → // about a
    → → "b": {"url": "\u0068ttp://b", "disabled": true}, // b
    → → "toolbay": {
    → → → "type": "stdio",
    → → → "command": "[TOOLBAY]",
    → → → "args": ["serve", "[HOME]/project/toolbay.toml"]
    → → },
    → },
    → "a": null
    }

    # top

    # z
    [z]
    n   = 0x10 # n
    text = """
    line
    """

    [mcp_servers.b]
    command = 'y'
    enabled = false
    # end

    [mcp_servers.toolbay]
    command = "[TOOLBAY]"
    args = ["serve", "[HOME]/project/toolbay.toml"]
    startup_timeout_sec = 60
    tool_timeout_sec = 300
    "#);
}

#[test]
fn any_layout_that_a_client_reads_can_be_edited() {
    for (client, file, text) in [
        ("cursor", CURSOR, ""),
        ("cursor", CURSOR, "{}"),
        ("cursor", CURSOR, r#"{"mcpServers":null}"#),
        ("codex", CODEX, "# only a comment"),
        ("codex", CODEX, "model = 'x'"),
        ("codex", CODEX, "[mcp_servers]\na = { command = 'x' }\n"),
        ("codex", CODEX, "mcp_servers = { a = { command = 'x' } }\n"),
        ("codex", CODEX, "mcp_servers.a.command = 'x'\n[[other]]\n"),
        (
            "codex",
            CODEX,
            "[mcp_servers.toolbay]\ncommand = 'toolbay'\nargs = ['serve']\n[mcp_servers.toolbay.env]\nA = 'b'\n",
        ),
    ] {
        let home = Home::with_config().with(file, text);
        home.ends(home.command(&format!("install {client}")).env("XDG_CACHE_HOME", "/cache"), 0);
        let entry = &home.servers(file)["toolbay"];
        assert_eq!(
            (&entry["args"][0], &entry["env"]["XDG_CACHE_HOME"]),
            (&json!("serve"), &json!("/cache")),
            "{text}"
        );
    }
}

#[test]
fn a_file_that_does_not_parse_is_left_alone() {
    let utf16: Vec<u8> = "{}".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (client, file, bytes) in [
        ("cursor", CURSOR, &br#"{"mcpServers": {"a": {"env": {"KEY": "s3cr3t" "B": 1}}}}"#[..]),
        ("cursor", CURSOR, b"{mcpServers: {}}"),
        ("cursor", CURSOR, b"[]"),
        ("cursor", CURSOR, br#"{"mcpServers": []}"#),
        ("cursor", CURSOR, br#"{"mcpServers": {}, "mcpServers": {}}"#),
        ("cursor", CURSOR, b"{\"a\": \"\xff\"}"),
        ("cursor", CURSOR, &utf16),
        ("cursor", CURSOR, &b"[".repeat(100_000)),
        ("codex", CODEX, b"key = s3cr3t"),
        ("codex", CODEX, b"[[mcp_servers]]"),
        ("codex", CODEX, &[&b"a = "[..], &b"[".repeat(100_000)].concat()),
    ] {
        Home::with_config().with(file, bytes).refuses(&format!("install {client}"), "nothing was changed");
    }
}

#[test]
fn the_mode_and_links_stay_and_each_backup_is_private_and_new() {
    let home = Home::with_config().with("dotfiles/mcp.json", "{}").with(".cursor/mcp.json.1.bak", "earlier");
    symlink("../dotfiles/mcp.json", home.path(CURSOR)).unwrap();
    home.set_mode("dotfiles/mcp.json", 0o664);
    assert_has(&home.run("install cursor"), &["kept as ~/.cursor/mcp.json.2.bak"]);
    assert!(home.path(CURSOR).is_symlink());
    assert_eq!((home.names("dotfiles/mcp.json"), home.mode(CURSOR)), (vec!["toolbay".to_owned()], 0o664));
    assert_eq!((&*home.read(".cursor/mcp.json.2.bak"), home.mode(".cursor/mcp.json.2.bak")), ("{}", 0o600));
    assert_eq!(home.read(".cursor/mcp.json.1.bak"), "earlier");
    assert_eq!(fs::read_dir(home.path("dotfiles")).unwrap().count(), 1);

    home.set_mode(CURSOR, 0o444);
    home.refuses("install cursor --name other", "is read-only");
    fs::remove_file(home.path("dotfiles/mcp.json")).unwrap();
    home.run("install cursor");
    assert!(home.path(CURSOR).is_symlink() && home.mode("dotfiles/mcp.json") == 0o600);
}

#[test]
fn a_repeat_changes_nothing_and_an_update_keeps_the_users_own_settings() {
    for (client, file) in USER_FILES {
        let (home, install) = (Home::with_config(), format!("install {client}"));
        home.run(&install);
        home.change(file, "toolbay.toml\"", "toolbay.toml\", \"--watch\"");
        let before = home.files();
        assert_has(&home.run(&install), &["nothing was changed"]);
        assert_eq!(home.files(), before);
    }
    let own = json!({ "command": "toolbay", "args": ["serve"], "env": { "KEY": SECRET }, "disabled": true, "x": 1 });
    let home = Home::with_servers(json!({ "toolbay": own, "theirs": { "command": "x" } }));
    assert_has(
        &home.run("install cursor ../code/probe.py --state ../state"),
        &["Updated", "something else before"],
    );
    let entry = &home.servers(CURSOR)["toolbay"];
    assert_eq!(entry["args"], json!(["serve", home.path("code/probe.py"), "--state", home.path("state")]));
    assert_eq!(
        (&entry["env"]["KEY"], &entry["x"], &entry["disabled"]),
        (&json!(SECRET), &json!(1), &Value::Null)
    );
    home.refuses("install cursor ../code/probe.py --name theirs", "not toolbay's");
    home.refuses("install cursor ../.cursor/mcp.json", "both the source and the file to change");
    home.refuses("install cursor", "there is no file toolbay.toml");
}

#[test]
fn a_dry_run_shows_the_change_without_secrets_and_writes_nothing() {
    let home = Home::with_servers(json!({ "a": { "command": "x", "env": { "KEY": SECRET } } }));
    home.set_mode(CURSOR, 0o600);
    home.run("init --from cursor");
    let before = home.files();
    assert_snapshot!(home.run("install cursor --replace --url 8080 --dry-run"), @r#"
    exit 0
    --- stdout
    Would set in ~/.cursor/mcp.json:

    {
      "mcpServers": {
        "toolbay": {
          "url": "http://127.0.0.1:8080/mcp",
          "headers": {
            "Authorization": "Bearer (hidden)"
          }
        }
      }
    }

    Would remove mcpServers.a from ~/.cursor/mcp.json.
    --- stderr
    Keep the host running: toolbay serve [DIR]/toolbay.toml --http 8080
    "#);
    assert_has(&home.run("install codex --dry-run"), &["[mcp_servers.toolbay]\ncommand = "]);
    assert_eq!(home.files(), before);
}

#[test]
fn each_client_is_found_by_its_variables_and_in_a_project() {
    let home = Home::with_config();
    for (client, variable, file) in [
        ("claude-code", "CLAUDE_CONFIG_DIR", ".claude.json"),
        ("claude-desktop", "XDG_CONFIG_HOME", "Claude/claude_desktop_config.json"),
        ("vscode", "XDG_CONFIG_HOME", "Code/User/mcp.json"),
        ("vscode", "VSCODE_PORTABLE", "user-data/User/mcp.json"),
        ("codex", "CODEX_HOME", "config.toml"),
    ] {
        home.ends(home.command(&format!("install {client}")).env(variable, home.path("moved")), 0);
        assert_eq!(home.names(&format!("moved/{file}")), ["toolbay"]);
    }
    for (client, file) in
        [("claude-code", ".mcp.json"), ("cursor", CURSOR), ("vscode", ".vscode/mcp.json"), ("codex", CODEX)]
    {
        home.run(&format!("install {client} --project"));
        assert_eq!(home.names(&format!("project/{file}")), ["toolbay"]);
    }
    home.refuses("install claude-desktop --project", "no config for a project");
}

#[test]
fn a_program_that_only_the_shell_finds_is_found_by_the_entry() {
    let home = Home::new().with("code/only-here", "#!/bin/sh\nexec python3 \"${0%/*}/probe.py\"\n");
    home.set_mode("code/only-here", 0o755);
    home.write("project/toolbay.toml", "[servers.a]\nmcp = ['only-here']\nsandbox = false\n");
    let path = format!("{}:{}", home.path("code").display(), std::env::var("PATH").unwrap());
    home.ends(home.command("install cursor").env("PATH", path), 0);
    assert_eq!(look(&mut home.launch(CURSOR), "a", None)["argv"], json!([]));
    assert_has(&home.run("install cursor"), &["nothing was changed"]);
}

#[test]
fn a_private_file_gets_a_token_that_the_shared_host_accepts() {
    let home = Home::with_config();
    // Before the host has ever run, and so before it has made its tokens.
    home.run("install cursor --url 1 --state ../state");
    let token = home.read("state/caller.token");
    let served = Served::start(&home.path("project"), &["--state", "../state"]);
    for (client, file) in USER_FILES.into_iter().filter(|(client, _)| *client != "claude-desktop") {
        home.run(&format!("install {client}"));
        let install = format!("install {client} --url {} --state ../state", served.address);
        assert!(!home.run(&format!("{install} --dry-run")).contains(token.trim()));
        assert!(!home.run(&install).contains(token.trim()));
        assert_has(&home.run(&install), &["nothing was changed"]);

        let entry = &home.servers(file)["toolbay"];
        assert_eq!(
            (&entry["url"], &entry["command"]),
            (&json!(format!("http://{}/mcp", served.address)), &Value::Null)
        );
        let header =
            entry.get("headers").unwrap_or(&entry["http_headers"])["Authorization"].as_str().unwrap();
        assert_eq!(
            (served.client().with("Authorization", header).initialize().status, home.mode(file)),
            (200, 0o600)
        );
    }
}

#[test]
fn any_other_file_gets_a_variable_in_place_of_the_token() {
    let home = Home::with_config().with(CURSOR, "{}");
    home.change(
        "project/toolbay.toml",
        "[servers",
        "[principals.ada]\ntoken = 's3cr3t-0123456789'\n[servers",
    );
    home.set_mode(CURSOR, 0o644);
    for (words, file, written) in [
        ("cursor --url 8080", CURSOR, "Bearer ${env:TOOLBAY_TOKEN}"),
        ("claude-code --url 8080 --project", "project/.mcp.json", "Bearer ${TOOLBAY_TOKEN}"),
        ("vscode --url 8080 --project", "project/.vscode/mcp.json", "Bearer ${env:TOOLBAY_TOKEN}"),
        ("codex --url 8080 --file any.toml", "project/any.toml", "bearer_token_env_var = \"TOOLBAY_TOKEN\""),
        ("claude-code --url https://far.example.com", ".claude.json", "Bearer ${TOOLBAY_TOKEN}"),
    ] {
        assert_has(&home.run(&format!("install {words}")), &["Set TOOLBAY_TOKEN"]);
        assert!(
            home.read(file).contains(written) && !home.read(file).contains(SECRET),
            "{}",
            home.read(file)
        );
    }
    home.run("install cursor --url 8080 --no-auth");
    assert!(!home.read(CURSOR).contains("Bearer"));
}

#[test]
fn a_shared_host_is_refused_where_it_cannot_work_and_an_operators_token_is_never_assumed() {
    let home = Home::with_config();
    home.refuses("install claude-desktop --url 8080", "can only launch programs");
    for url in ["https://u:s3cr3t@a.example.com", "http://a.example.com/?key=s3cr3t", "ftp://a", "http://"] {
        home.refuses(&format!("install cursor --url {url}"), "--url takes");
    }
    let operator = "[principals.ops]\ntoken = 's3cr3t-0123456789'\noperator = true\n[servers";
    home.change("project/toolbay.toml", "[servers", operator);
    home.refuses("install cursor --url 8080", "--principal NAME");
    home.refuses("install cursor --url 8080 --principal opz", "did you mean `ops`?");
    home.run("install cursor --url 8080 --principal ops");
    assert!(home.read(CURSOR).contains("Bearer s3cr3t-0123456789"));
}

#[test]
fn a_secrets_file_wins_over_the_environment_and_is_missed_only_by_those_that_need_it() {
    let server =
        |name: &str, key: &str| format!("[servers.{name}]\nmcp = ['python3', '~/code/probe.py']\n{key}\n");
    let servers =
        [server("a", "env.KEY = '${HOME_GROWN}'"), server("b", ""), server("c", "env_file = 'keys'")];
    let home =
        Home::new().with("project/toolbay.toml", format!("secrets_file = 'keys'\n{}", servers.concat()));
    let said = home.ends(&mut home.command("check"), 2);
    assert_has(&said, &["keys does not exist", "FAIL a", "ok   b", "FAIL c"]);

    home.write("project/keys", "HOME_GROWN=file\n");
    home.set_mode("project/keys", 0o644);
    assert_has(&home.run("check"), &["can be read by other users"]);
    let said = home.ends(home.command("call a__look").env("HOME_GROWN", "environment"), 0);
    assert_has(&said, &[r#""KEY": "file""#]);
    home.change("project/toolbay.toml", "env_file = 'keys'", "sandbox.read = ['keys']");
    assert_has(&home.ends(&mut home.command("check"), 2), &["is never granted"]);
}
