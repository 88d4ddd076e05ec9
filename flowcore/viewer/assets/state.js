// The state after a visit, as `Recording.state_after` gives it. The page works it out when a step is selected, because
// storing every state would take space that grows with the square of a run's length.

function stateAfter(run, addresses) {
  let state = Object.assign(Object.create(null), valueAt(run.rows[0].state));
  let reducers = run.reducers;
  const own = new Set(); // the lists that this fold made, which it may change
  for (const visit of upstreamFirst(visitsOf(run), addresses)) {
    if (visit.reducers) [state, reducers] = [Object.create(null), visit.reducers];
    for (const [field, number, replaces] of visit.writes) {
      const [old, value] = [state[field], valueAt(number)];
      const kind = replaces || visit.reducers ? "overwrite" : reducers[field];
      if (kind === "append" && Array.isArray(old) && Array.isArray(value)) {
        state[field] = own.has(old) ? old : [...old];
        own.add(state[field]);
        for (const item of value) state[field].push(item);
      } else {
        state[field] = kind === "merge" ? merged(old, value, own) : value;
      }
    }
    if (visit.values !== null) Object.assign(state, valueAt(visit.values));
  }
  return state;
}

/** The state that a node which failed was given. */
function stateReceived(run, { after, values }) {
  return Object.assign(stateAfter(run, after), values === null ? {} : valueAt(values));
}

function visitsOf(run) {
  return (run.visitsByAddress ??= new Map(run.visits));
}

function* upstreamFirst(visits, addresses) {
  const seen = new Set();
  const todo = addresses.map((address) => [address, false]).reverse();
  while (todo.length) {
    const [address, ready] = todo.pop();
    const visit = visits.get(address);
    if (ready) yield visit;
    else if (visit && !seen.has(address)) {
      seen.add(address);
      todo.push([address, true]);
      if (!visit.reducers) for (const earlier of visit.after.toReversed()) todo.push([earlier, false]);
    }
  }
}

/** Two mappings as one. */
function merged(old, value, own) {
  if (!isObject(old) || !isObject(value)) return value;
  const mapping = own.has(old) ? old : Object.assign(Object.create(null), old);
  own.add(mapping);
  return Object.assign(mapping, value);
}
