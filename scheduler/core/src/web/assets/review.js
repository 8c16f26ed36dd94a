// Lets one key press a label's button. The page is whole without this script.

let isLeaving = false;

document.addEventListener("keydown", (event) => {
  // A key that is held down must not label rows that nobody has read.
  if (isLeaving || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  const controls = [...document.querySelectorAll("#labels [aria-keyshortcuts]")];
  const control = controls.find((each) => each.getAttribute("aria-keyshortcuts") === event.key);
  if (!(control instanceof HTMLElement)) return;
  event.preventDefault();
  isLeaving = true;
  control.click();
});

// The browser's Back button brings the page back as it was.
window.addEventListener("pageshow", () => {
  isLeaving = false;
});
