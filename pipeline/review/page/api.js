import { say } from "./dom.js";

async function request(path, options) {
  const response = await fetch(`api/${path}`, options).catch(() => {
    throw new Error("The server does not answer: start owsmith review again.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

export const get = (path, parameters = {}) => request(`${path}?${new URLSearchParams(parameters)}`);
export const audioAddress = (id) => `api/audio?${new URLSearchParams({ id })}`;

const undoStack = [];
let queue = Promise.resolve();

// Decisions go one at a time, so that they are saved in the order in which they were made.
function inTurn(send) {
  queue = queue.then(send).catch((error) => (say(`Not saved. ${error.message}`, true), false));
  return queue;
}

const post = (decision) => request("decisions", { method: "POST", body: JSON.stringify(decision) });

// Each resolves to whether the server has saved it.
export function decide(decision) {
  return inTurn(async () => {
    undoStack.push(await post(decision));
    say(`Saved: ${decision.action}.`);
    return true;
  });
}

export function undo() {
  return inTurn(async () => {
    if (!undoStack.length) return say("There is nothing to undo.");
    await post(undoStack.at(-1));
    undoStack.pop();
    say("Undone.");
    return true;
  });
}
