"use strict";
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const on = (id, event, handler) => document.getElementById(id)?.addEventListener(event, handler);

on("theme", "click", () => {
  const root = document.documentElement;
  root.className = getComputedStyle(root).colorScheme === "dark" ? "light" : "dark";
});

const threads = all("button.box");
for (const chosen of threads) {
  chosen.addEventListener("click", () => {
    const opens = chosen.getAttribute("aria-expanded") === "false";
    for (const box of threads) {
      const panel = document.getElementById(box.getAttribute("aria-controls"));
      panel.hidden = !(opens && box === chosen);
      box.setAttribute("aria-expanded", String(!panel.hidden));
      if (!panel.hidden) panel.scrollIntoView({ block: "nearest" });
    }
  });
}

on("search", "input", (event) => {
  const wanted = event.target.value.trim().toLowerCase();
  const holds = (element) => element.textContent.toLowerCase().includes(wanted);
  const stacks = all(".stack");
  for (const stack of stacks) {
    stack.hidden = !holds(stack);
    if (wanted) stack.open = true;
    for (const frame of all(".frame", stack)) frame.classList.toggle("match", !!wanted && holds(frame));
    for (const fold of all("details", stack)) fold.open = !!fold.querySelector(".match");
  }
  const shown = stacks.filter((stack) => !stack.hidden).length;
  document.getElementById("matches").value = wanted ? `${shown} of ${stacks.length} stacks` : "";
});

on("find", "input", (event) => {
  const wanted = event.target.value.trim();
  const hosts = all(".map span");
  const ranksOf = (host) => host.dataset.ranks.split(" ");
  const nameOf = (host) => host.title.slice(0, host.title.lastIndexOf(": "));
  const byRank = hosts.find((host) => ranksOf(host).includes(wanted));
  const found = byRank ?? (wanted && hosts.find((host) => nameOf(host).includes(wanted)));
  for (const host of hosts) host.classList.toggle("found", host === found);
  let answer = wanted ? "no such rank or host" : "";
  if (byRank) {
    const standing = byRank.children[ranksOf(byRank).indexOf(wanted)].className;
    answer = `rank ${wanted} on ${nameOf(byRank)}: ${standing}`;
  } else if (found) {
    answer = `${found.title} (${[...new Set(all("i", found).map((rank) => rank.className))].join(", ")})`;
  }
  document.getElementById("found").value = answer;
});
