//! Real nginx as a recording application, which takes a new config by reloading in place.

use std::{fs, net::SocketAddr, os::unix::fs::symlink, process::Command};

use crate::{ExecutionJournal, Fleet, Process, free_address};

pub struct Origin {
    pub process: Process,
    pub address: SocketAddr,
    /// The link through which it reads its config.
    pub current: String,
    prefix: String,
}

impl Origin {
    /// Starts nginx with an empty site, as an init system would before the first release.
    pub fn start(fleet: &Fleet, name: &str) -> Self {
        let address = free_address();
        let empty = conf(&format!("server {{ listen {address}; return 204; }}"));
        let (prefix, current) = (
            fleet.bundle(&[("nginx.conf", &empty)]),
            fleet.path("current"),
        );
        symlink(&prefix, &current).expect("the link is made");
        Self {
            process: run(name, &prefix, &current),
            address,
            current,
            prefix,
        }
    }

    pub fn agent_flags(&self) -> [String; 3] {
        [
            format!("--nginx=nginx -p '{}'", self.prefix),
            format!("--current={}", self.current),
            format!("--upstream={}", self.address),
        ]
    }

    /// Points the link at `folder`, as a deploy script would.
    pub fn repoint(&self, folder: &str) {
        fs::remove_file(&self.current).expect("the link is there");
        symlink(folder, &self.current).expect("the link is made");
    }
}

/// Runs nginx on the `nginx.conf` in `folder`, with its working files under `prefix`.
pub fn run(name: &str, prefix: &str, folder: &str) -> Process {
    let mut command = Command::new("nginx");
    command.args([
        "-g",
        "daemon off;",
        "-p",
        prefix,
        "-c",
        &format!("{folder}/nginx.conf"),
    ]);
    Process::spawn(name, command)
}

/// A whole `nginx.conf` around the contents of its `http` block, which needs no privilege.
pub fn conf(http: &str) -> String {
    let kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
    let temporary = kinds.map(|kind| format!("{kind}_temp_path tmp;")).concat();
    format!(
        "pid nginx.pid; error_log stderr; events {{}} http {{ access_log off; {temporary} {http} }}"
    )
}

/// The config of release `number`, for each of `origins`. It answers and records as the other
/// applications do.
pub fn site(number: u64, origins: &[Origin], journal: &ExecutionJournal) -> String {
    let name = |origin: &Origin| format!("{} {};", origin.address.port(), origin.process.name());
    let (names, journal) = (origins.iter().map(name).collect::<String>(), journal.path());
    let execution = format!(
        r#"{{"exchange":$http_x_exchange,"instance":"$instance","generation":0,"marker":"v{number}"}}"#
    );
    conf(&format!(
        "include .quorate/proof.conf;
        map $server_port $instance {{ {names} }}
        log_format journal '{execution}';
        server {{
            include .quorate/listen.conf;
            access_log {journal} journal if=$http_x_exchange;
            add_header X-Config-Generation {number};
            return 200 '{execution}';
        }}"
    ))
}
