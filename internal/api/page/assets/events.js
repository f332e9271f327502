// Workers that came and went: the list in the cluster's panel, and the news beside the chat.

import { $, el, morphChildren, setText } from "./dom.js";
import { clock } from "./format.js";

const listed = 10, told = 3;
const verbs = { joined: "joined", returned: "came back", lost: "was lost", left: "was shut down", took_share: "took a share of a model" };

let heardUntil; // by the server's clock
let news = [];

const sentenceOf = (event) => `${event.worker} ${verbs[event.kind]}`;

export function showEvents({ events, time }) {
  $("history").hidden = !events.length;
  morphChildren($("events"), events.slice(-listed).reverse().map((event) =>
    el("li", "", el("span", "muted", clock(event.time)), " ", sentenceOf(event), event.reason && el("span", "muted", `: ${event.reason}`))));

  heardUntil ??= Date.parse(time);
  const fresh = events.filter((event) => Date.parse(event.time) > heardUntil);
  if (!fresh.length) return;
  heardUntil = Date.parse(fresh.at(-1).time);
  news = [...news, ...fresh].slice(-told);
  setText($("news-text"), news.map((event) => `Worker ${sentenceOf(event)} at ${clock(event.time)}.`).join(" "));
  $("news").hidden = false;
}

$("dismiss-news").addEventListener("click", () => {
  news = [];
  $("news").hidden = true;
  $("prompt").focus();
});
