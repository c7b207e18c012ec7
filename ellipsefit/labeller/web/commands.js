// Buttons, keyboard shortcuts and their help, all generated from one list of commands.
import { $, createHtml, isTyping } from "./viz/dom.js";

/** Format a keyboard event as commands name it: "A", "Shift+A", "Ctrl+Z", "Alt+ArrowUp", "+". */
function formatKey({ key, shiftKey, ctrlKey, metaKey, altKey }) {
  const isSymbol = key.length === 1 && !/[a-z]/i.test(key);
  if (isSymbol) return metaKey || (ctrlKey && !altKey) ? "" : key; // With Ctrl, these are the browser's zoom and tab keys.
  const modifiers = [(ctrlKey || metaKey) && "Ctrl", altKey && "Alt", shiftKey && "Shift"].filter(Boolean);
  return [...modifiers, key.length === 1 ? key.toUpperCase() : key].join("+");
}

/**
 * Bind `commands` to their keys, and call `execute(command, key)` when one is triggered.
 * A command is {keys, help}. With {id, text, group} it has a button in `#<group>-commands`; otherwise it is listed under "More keys".
 */
export function installCommands(commands, execute) {
  for (const command of commands) {
    const { keys, help, id, text, group, keyLabel = keys[0] } = command;
    if (!group) {
      $("keys").append(createHtml("dt", {}, createHtml("kbd", {}, keyLabel)), createHtml("dd", {}, help));
      continue;
    }
    const attributes = { id, class: "plain", title: `${help} (${keyLabel})`, "aria-keyshortcuts": keys.join(" ") };
    const button = createHtml("button", attributes, text, keyLabel === text ? "" : createHtml("kbd", {}, ` ${keyLabel}`));
    button.onclick = (event) => {
      if (event.detail) button.blur(); // Otherwise Enter would press it again.
      execute(command, keys[0]);
    };
    $(`${group}-commands`).append(button);
  }
  document.onkeydown = (event) => {
    const key = formatKey(event);
    if (isTyping(event)) {
      if (key === "Escape") event.target.blur();
      return;
    }
    const command = commands.find(({ keys }) => keys.includes(key));
    if (!command || (key === "Enter" && event.target.matches("button, a, summary"))) return;
    event.preventDefault();
    execute(command, key);
  };
}
