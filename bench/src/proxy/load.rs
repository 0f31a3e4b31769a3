//! Runs wrk, h2load or our own clients against a server, and refuses a run in which any request went wrong.

use std::{fs, time::Duration};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use tokio::process::Command;

use super::{
    clients::Clients, origin::Origin, server::Server, stream_origin::HANG_UP, workload::Workload,
};

/// The bucket keys that wrk cycles through.
const KEYS: f64 = 1000.0;
/// The time that a proxy is given to finish with connections that have just opened or closed.
const SETTLING: Duration = Duration::from_millis(500);
const CANDIDATE_SHARE: f64 = 0.1;

pub struct Load<'a> {
    pub origin: &'a Origin,
    pub server: &'a Server,
    pub workload: Workload,
    pub seconds: u32,
}

pub struct Run {
    pub requests: u64,
    pub seconds: f64,
    /// What the server used meanwhile.
    pub cpu: Duration,
    /// The sorted latencies in microseconds, if the run was paced.
    pub latencies: Vec<u64>,
}

#[derive(Deserialize)]
struct Summary {
    requests: u64,
    micros: u64,
    failed: u64,
    /// How many responses had each status, generation and length.
    seen: Vec<((u16, u64, usize), u64)>,
}

impl Load<'_> {
    /// Warms the server up, and looks at every response. That slows wrk, so it is not measured.
    /// Returns the requests per second.
    pub async fn inspect(&self) -> Result<f64> {
        if self.workload.has_own_clients() {
            // They look at every response in every run.
            return Ok(f64::INFINITY);
        }
        let summary = self.wrk(&[("INSPECT", "1")]).await?;
        let share = match self.server.stamp.is_empty() {
            true => CANDIDATE_SHARE,
            false => 0.0,
        };
        verify(&summary.seen, self.workload.resource().1, share)?;
        Ok(summary.requests as f64 * 1e6 / summary.micros as f64)
    }

    /// Runs the workload once. `pace` is the requests per second, if the workload is paced.
    pub async fn run(&self, pace: f64) -> Result<Run> {
        let connections = self.workload.connections();
        if self.workload.has_own_clients() {
            return self.own_clients().await;
        } else if self.workload == Workload::Http2 {
            return self.h2load("-c 8 -m 8").await;
        } else if self.workload.is_paced() {
            let each = pace / f64::from(connections);
            let flags = format!("--h1 -c {connections} --rps {each}");
            return self.h2load(&flags).await;
        }
        let before = self.server.cpu_time();
        let summary = self.wrk(&[]).await?;
        Ok(Run {
            requests: summary.requests,
            seconds: summary.micros as f64 / 1e6,
            cpu: self.server.cpu_time() - before,
            latencies: Vec::new(),
        })
    }

    async fn own_clients(&self) -> Result<Run> {
        let mut clients = Clients::start(self.workload, self.server.address, self.origin).await?;
        clients.count(SETTLING).await?;
        let before = self.server.cpu_time();
        let answers = clients
            .count(Duration::from_secs(self.seconds.into()))
            .await?;
        let cpu = self.server.cpu_time() - before;
        // The next proxy needs the descriptors that the origin holds for this one.
        drop(clients);
        HANG_UP.notify_waiters();
        tokio::time::sleep(SETTLING).await;
        Ok(Run {
            requests: match self.workload.is_idle() {
                true => (self.workload.connections() * self.seconds).into(),
                false => answers,
            },
            seconds: self.seconds.into(),
            cpu,
            latencies: Vec::new(),
        })
    }

    fn command(&self, program: &str, flags: &str) -> Command {
        let mut command = Command::new(program);
        command.args(flags.split(' ')).kill_on_drop(true);
        let stamp = self.server.stamp.iter().map(String::as_str);
        for header in stamp.chain(self.workload.headers().iter().copied()) {
            command.args(["-H", header]);
        }
        command
    }

    fn url(&self) -> String {
        let secure = if self.workload.is_secure() { "s" } else { "" };
        let (address, path) = (self.server.address, self.workload.resource().0);
        format!("http{secure}://{address}{path}")
    }

    async fn wrk(&self, variables: &[(&str, &str)]) -> Result<Summary> {
        let (connections, seconds) = (self.workload.connections(), self.seconds);
        let flags = format!("-t 1 -c {connections} -d {seconds} --timeout 60");
        let mut wrk = self.command("wrk", &flags);
        wrk.envs(variables.iter().copied());
        wrk.arg("-s").arg(self.origin.path("wrk.lua"));
        let arguments = [self.server.hosts, self.workload.request_bytes()];
        wrk.arg(self.url()).args(arguments.map(|n| n.to_string()));
        let output = output(wrk).await?;
        let last = output.lines().last().unwrap_or_default();
        let summary: Summary = serde_json::from_str(last).context(output.clone())?;
        ensure!(summary.failed == 0, "requests failed:\n{output}");
        Ok(summary)
    }

    async fn h2load(&self, flags: &str) -> Result<Run> {
        let log = self
            .origin
            .path(&format!("h2load-{}.log", self.server.address.port()));
        fs::write(&log, "")?;
        let mut h2load = self.command("h2load", &format!("{flags} -D {}", self.seconds));
        h2load.args(["-H", ":authority: shop-0.example.com", &self.url()]);
        h2load.arg("--log-file").arg(&log);
        let before = self.server.cpu_time();
        let output = output(h2load).await?;
        let cpu = self.server.cpu_time() - before;
        ensure!(output.contains(" 0 failed"), "requests failed:\n{output}");
        let mut latencies = Vec::new();
        for line in fs::read_to_string(log)?.lines() {
            let answered = line.split_once("\t200\t");
            latencies.push(answered.context("a status other than 200")?.1.parse()?);
        }
        let requests = latencies.len() as u64;
        latencies.retain(|_| self.workload.is_paced());
        latencies.sort_unstable();
        Ok(Run {
            requests,
            seconds: self.seconds.into(),
            cpu,
            latencies,
        })
    }
}

pub async fn output(mut command: Command) -> Result<String> {
    let program = command.as_std().get_program().display().to_string();
    let output = command.output().await;
    let output = output.with_context(|| format!("cannot run {program}: install it"))?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{program} failed: {stderr}");
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Every response must be whole, and the candidate must have `share` of them, give or take five
/// standard deviations.
fn verify(seen: &[((u16, u64, usize), u64)], length: usize, share: f64) -> Result<()> {
    let count = |generation| {
        let kind = seen.iter().find(|seen| seen.0 == (200, generation, length));
        kind.map_or(0, |seen| seen.1)
    };
    let all: u64 = seen.iter().map(|seen| seen.1).sum();
    ensure!(
        count(1) + count(2) == all,
        "wrong responses, by status, generation and length: {seen:?}"
    );
    let all = all as f64;
    let slack = 5.0 * (share * (1.0 - share) * all * (all / KEYS).max(1.0)).sqrt();
    ensure!(
        (count(2) as f64 - share * all).abs() <= slack,
        "the candidate served {} of {all} requests, which is not {share} of them",
        count(2)
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::verify;

    #[test]
    fn only_whole_responses_in_the_right_shares_pass() {
        let active = ((200, 1, 65), 9000);
        assert!(verify(&[active, ((200, 2, 65), 1050)], 65, 0.1).is_ok());
        for other in [
            ((502, 2, 65), 1000),
            ((200, 3, 65), 1000),
            ((200, 2, 64), 1000),
            ((200, 2, 65), 100),
            ((200, 2, 65), 3000),
        ] {
            assert!(verify(&[active, other], 65, 0.1).is_err(), "{other:?}");
        }
    }
}
