/** Items by key, in order of first appearance. */
export function groupBy<Item, Key>(
  items: Iterable<Item>,
  keyOf: (item: Item) => Key,
): Map<Key, [Item, ...Item[]]> {
  const groups = new Map<Key, [Item, ...Item[]]>();
  for (const item of items) {
    const key = keyOf(item);
    const group = groups.get(key);
    if (group) group.push(item);
    else groups.set(key, [item]);
  }
  return groups;
}

/** Consecutive items that `joins` accepts go in one stretch; each of the others is alone. */
export function stretches<Item>(
  items: readonly Item[],
  joins: (item: Item) => boolean,
): [Item, ...Item[]][] {
  const found: [Item, ...Item[]][] = [];
  for (const item of items) {
    const last = found.at(-1);
    if (last && joins(item) && joins(last[0])) last.push(item);
    else found.push([item]);
  }
  return found;
}
