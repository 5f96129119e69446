// Copies a command.

document.addEventListener("click", async ({ target }) => {
  if (!target.matches(".command button")) return;
  const command = target.previousElementSibling;
  getSelection().selectAllChildren(command);
  try {
    await navigator.clipboard.writeText(command.textContent);
    target.textContent = "copied";
  } catch {
    target.textContent = "selected"; // a page served over plain HTTP has no clipboard
  }
  setTimeout(() => (target.textContent = "copy"), 1500);
});
