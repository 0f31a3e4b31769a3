//! How much more memory this process and its children can take before the kernel kills one.
//!
//! Kubernetes and systemd end a whole container or unit when one of its processes runs out of
//! memory. A child's own limit must therefore lie below what its control group has left.

use std::{fs, path::Path};

/// The files in which one version of control groups describes memory.
struct Layout {
    /// How `/proc/self/cgroup` names the hierarchy.
    controller: &'static str,
    mount: &'static str,
    limit_file: &'static str,
    /// The line of `memory.stat` that counts what the kernel cannot drop to make room.
    used_key: &'static str,
}

const LAYOUTS: [Layout; 2] = [
    Layout {
        controller: "",
        mount: "sys/fs/cgroup",
        limit_file: "memory.max",
        used_key: "anon",
    },
    Layout {
        controller: "memory",
        mount: "sys/fs/cgroup/memory",
        limit_file: "memory.limit_in_bytes",
        used_key: "total_rss",
    },
];

/// In bytes, or `None` on a system that does not say.
pub fn free_memory() -> Option<u64> {
    free_memory_under(Path::new("/"))
}

fn free_memory_under(root: &Path) -> Option<u64> {
    let on_host = number_in(&root.join("proc/meminfo"), "MemAvailable:").map(|kib| kib << 10);
    let groups = fs::read_to_string(root.join("proc/self/cgroup")).unwrap_or_default();
    let in_groups = groups.lines().filter_map(|line| {
        let (controller, group) = line.split_once(':')?.1.split_once(":/")?;
        let layout = LAYOUTS.iter().find(|one| one.controller == controller)?;
        // The limit of each enclosing group applies as well.
        let groups = Path::new(group).ancestors();
        groups
            .filter_map(|group| layout.free_in(&root.join(layout.mount).join(group)))
            .min()
    });
    in_groups.chain(on_host).min()
}

impl Layout {
    fn free_in(&self, group: &Path) -> Option<u64> {
        let limit = fs::read_to_string(group.join(self.limit_file)).ok()?;
        let used = number_in(&group.join("memory.stat"), self.used_key).unwrap_or(0);
        Some(limit.trim().parse::<u64>().ok()?.saturating_sub(used))
    }
}

/// The number on the line of `file` that begins with the word `key`.
fn number_in(file: &Path, key: &str) -> Option<u64> {
    fs::read_to_string(file).ok()?.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        words.next().filter(|word| *word == key)?;
        words.next()?.parse().ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn free_with(files: &[(&str, &str)]) -> Option<u64> {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in files {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        free_memory_under(root.path())
    }

    #[test]
    fn the_tightest_of_the_host_and_each_enclosing_group_counts() {
        let host = ("proc/meminfo", "MemTotal: 9 kB\nMemAvailable:   8 kB\n");
        assert_eq!(free_with(&[]), None);
        assert_eq!(free_with(&[host]), Some(8192));
        let unit = [
            host,
            ("proc/self/cgroup", "0::/slice/unit\n"),
            ("sys/fs/cgroup/slice/unit/memory.max", "max\n"),
            ("sys/fs/cgroup/slice/memory.max", "5000\n"),
            ("sys/fs/cgroup/slice/memory.stat", "anon_thp 7\nanon 1000\n"),
        ];
        assert_eq!(free_with(&unit), Some(4000));
        // A container of version 1 sees its own group at the top, under the host's name for it.
        let container = [
            host,
            ("proc/self/cgroup", "5:cpu:/docker/a\n4:memory:/docker/a\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "3000\n"),
            ("sys/fs/cgroup/memory/memory.stat", "total_rss 500\n"),
        ];
        assert_eq!(free_with(&container), Some(2500));
    }
}
