// API calls, the queue that serializes user actions, and the status messages.
import { $ } from "./viz/dom.js";

const NO_RESPONSE = "The server does not answer. If it has stopped, run ellipsefit label again and open its new URL; earlier edits are saved.";

export function showMessage(text, isError = false) {
  $("message").textContent = text;
  $("message").classList.toggle("failed", isError);
}

export function showSaveState(text, isError = false) {
  $("saved").textContent = text;
  $("saved").classList.toggle("failed", isError);
}

/** Clear the error indicators of an earlier action. */
export function clearErrors() {
  if ($("message").matches(".failed")) showMessage("");
  if ($("saved").matches(".failed")) showSaveState("");
}

/** Call the handler `name` of server.py. An HTTP error is thrown with its `status`. */
export async function callApi(name, body = {}) {
  const response = await fetch(`api/${name}`, { method: "POST", body: JSON.stringify(body) }).catch(() => null);
  if (!response || response.status === 403) throw new Error(NO_RESPONSE);
  if (!response.ok) throw Object.assign(new Error(await response.text()), { status: response.status });
  return response.json();
}

let queue = Promise.resolve();
let pendingCount = 0;

/** Run `action` after all earlier ones, so that it sees their results. An error is shown as the message. */
export function enqueueTask(action) {
  document.body.ariaBusy = String(++pendingCount > 0);
  queue = queue.then(action).catch((error) => showMessage(error.message, true));
  queue = queue.then(() => (document.body.ariaBusy = String(--pendingCount > 0)));
}

export function enqueueUserAction(action) {
  enqueueTask(() => {
    clearErrors();
    return action();
  });
}
