// One line of talk through the tree of a chat's messages.

// thread goes from the first message through the one named, and on by the newest replies.
// Each step has a message and its versions: itself and its siblings, oldest first.
export function thread(messages, through) {
  const replies = Map.groupBy([...messages.values()].sort((a, b) => a.created - b.created), (message) => message.parent);
  const chosen = new Set(ancestry(messages, through));
  const steps = [];
  for (let versions = replies.get(""); versions; versions = replies.get(steps.at(-1).message.id)) {
    steps.push({ message: versions.find((message) => chosen.has(message)) ?? versions.at(-1), versions });
  }
  return steps;
}

// ancestry ends with the message named.
export function ancestry(messages, id) {
  const line = [];
  for (let message = messages.get(id); message; message = messages.get(message.parent)) line.push(message);
  return line.reverse();
}
