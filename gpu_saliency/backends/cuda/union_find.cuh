// A union-find forest that many threads change at once. A root is its own parent, and every other
// parent is less than its child, so a stale parent that a thread reads is still an ancestor.
struct Forest {
  u32* parents;

  DEVICE u32 parent(u32 node) const { return ((volatile u32*)parents)[node]; }

  DEVICE u32 find_root(u32 node) const {
    for (u32 above = parent(node); above != node;) {
      const u32 next = parent(above);
      if (next != above) atomicMin(parents + node, next);  // shortens the next search
      node = above, above = next;
    }
    return node;
  }

  DEVICE void unite(u32 one, u32 other) const {
    while ((one = find_root(one)) != (other = find_root(other))) {
      const u32 low = min(one, other), high = max(one, other);
      // If another thread gave `high` a parent first, the roots are looked up again.
      if (atomicCAS(parents + high, high, low) == high) return;
    }
  }

  // Once the roots are final, this makes a node's root its parent, and returns it.
  DEVICE u32 flatten(u32 node) const {
    const u32 root = find_root(node);
    atomicMin(parents + node, root);
    return root;
  }
};

// Calls `visit(key, is_member)` with the whole warp, once for each distinct key of the lanes that
// have one. A component then gets one atomic update from a warp, and not one from each lane.
template <class Visit>
DEVICE void for_each_key(bool has_key, u32 key, Visit visit) {
  for (u32 waiting = __ballot_sync(ALL_LANES, has_key); waiting;) {
    const u32 current = __shfl_sync(ALL_LANES, key, __ffs(waiting) - 1);
    const bool is_member = has_key && key == current;
    visit(current, is_member);
    waiting &= ~__ballot_sync(ALL_LANES, is_member);
  }
}
