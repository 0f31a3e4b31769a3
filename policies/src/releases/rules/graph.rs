//! Finds cycles in linear time, without recursion: a chain may be a million records long.

#[derive(Clone, Copy)]
enum Mark {
    Unseen,
    /// On the path being followed, at this depth.
    OnPath(usize),
    Done,
}

/// `edges[node]` lists the nodes that it points at, each with a label. Calls `report` with the
/// nodes of a cycle and the label of the edge that closes it. Without those edges none is left.
pub fn cycles<L>(edges: &[Vec<(usize, L)>], mut report: impl FnMut(&[usize], &L)) {
    let mut marks = vec![Mark::Unseen; edges.len()];
    let mut unfollowed: Vec<_> = edges.iter().map(|edges| edges.iter()).collect();
    let mut path = Vec::new();
    for start in 0..edges.len() {
        if matches!(marks[start], Mark::Unseen) {
            path.push(start);
        }
        while let Some(&node) = path.last() {
            marks[node] = Mark::OnPath(path.len() - 1);
            let Some((next, label)) = unfollowed[node].next() else {
                marks[node] = Mark::Done;
                path.pop();
                continue;
            };
            match marks[*next] {
                Mark::Unseen => path.push(*next),
                Mark::OnPath(depth) => report(&path[depth..], label),
                Mark::Done => {}
            }
        }
    }
}
