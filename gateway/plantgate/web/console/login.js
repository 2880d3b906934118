import { call } from "./api.js";
import { fill, h } from "./dom.js";

/** Why this page asks for a login, given the gateway's refusal of the last one. */
function whyAsked({ status, message }) {
  const ended = sessionStorage.getItem("ended");
  sessionStorage.removeItem("ended");
  if (location.hash === "#link-used") return "That link has been used. The demo printed a password below it.";
  if (status !== 401) return message;
  const elsewhere = ended !== null && "Your login has ended. This browser was logged out.";
  const lost = ended === "command" && "Your last command was not carried out.";
  return [message.startsWith("Your login") ? message : elsewhere, lost].filter(Boolean).join(" ");
}

/** Show the login form. Resolves with the session. */
export function logIn(refused) {
  const name = h("input", { autocomplete: "username", autocapitalize: "none", required: true, maxlength: 100 });
  const password = h("input", { type: "password", autocomplete: "current-password", required: true });
  const submit = h("button.primary", "Log in");
  const refusal = h("p.refusal", { role: "alert" }, whyAsked(refused));
  const form = h(
    "form.panel.login",
    h("div.brand", h("img", { src: "/console/icon.svg", alt: "" }), h("h1", "plantgate")),
    h("p.quiet", "Operator console"),
    h("label", "Name", name),
    h("label", "Password", password),
    refusal,
    submit,
    h("p.quiet.small", "No account? Your engineer makes one with ", h("code", "plantgate user add"), "."),
  );
  document.title = "Log in · plantgate";
  fill(document.body, h("main.centred", form));
  name.focus();

  return new Promise((resolve) => {
    form.addEventListener("submit", async (event) => {
      event.preventDefault();
      submit.disabled = true;
      try {
        resolve(await call("POST", "/session", { name: name.value, password: password.value }));
      } catch (error) {
        fill(refusal, error.message);
        password.select();
      }
      submit.disabled = false;
    });
  });
}
