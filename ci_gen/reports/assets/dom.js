"use strict";
// Helpers for both pages: building elements, unpacking data, and copying commands.
// page.py joins this file and the ones after it into one script.

/** Create an element, append it to `parent` and return it. The text is never read as HTML. */
function append(parent, tag, attributes = {}, text = "") {
  let element;
  if (tag === "svg" || parent instanceof SVGElement) {
    element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  } else {
    element = document.createElement(tag);
  }
  for (const [name, value] of Object.entries(attributes)) {
    element.setAttribute(name, value);
  }
  element.textContent = text;
  return parent.appendChild(element);
}

/** Return an array of the elements under `parent` that match a selector. */
function findAll(selector, parent = document) {
  return [...parent.querySelectorAll(selector)];
}

function decodeBase64(text) {
  return Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
}

/** Return a promise of the data that `pack` in page.py put into an element's data-packed attribute. */
function unpack(element) {
  const compressed = new Blob([decodeBase64(element.dataset.packed)]).stream();
  return new Response(compressed.pipeThrough(new DecompressionStream("deflate"))).json();
}

/** Append a command with its copy button, like `command_rows` in page.py. */
function appendCommand(parent, label, command) {
  const row = append(parent, "p", { class: "command" });
  append(row, "span", {}, label);
  keepFlagsTogether(append(row, "code", {}, command));
  append(row, "button", {}, "copy");
}

/** Stop a line from breaking inside a command's flags, where `--scope` would read as `-- scope`. */
function keepFlagsTogether(code) {
  const words = code.textContent.split(/( )/);
  code.replaceChildren();
  for (const word of words) {
    if (/^--[\w-]{1,28}$/.test(word)) {
      append(code, "span", { class: "flag" }, word);
    } else {
      code.append(word);
    }
  }
}

/** Copy the command beside a button to the clipboard, and say so on the button. */
async function copyCommand(button) {
  const command = button.previousElementSibling;
  getSelection().selectAllChildren(command);
  try {
    await navigator.clipboard.writeText(command.textContent);
    button.textContent = "copied";
  } catch {
    button.textContent = "selected"; // A page that is served over plain HTTP has no clipboard.
  }
  setTimeout(() => (button.textContent = "copy"), 1500);
}

document.addEventListener("click", (event) => {
  if (event.target.matches(".command button")) copyCommand(event.target);
});
findAll(".command code").forEach(keepFlagsTogether);

// Without this class, the style sheet shows every job in full, so that the page can be read with no script.
document.body.classList.add("live");
