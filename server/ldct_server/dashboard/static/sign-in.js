import { send } from "./api.js";

const form = document.querySelector("form");

form.onsubmit = async (event) => {
  event.preventDefault();
  const { name, password } = Object.fromEntries(new FormData(form));
  try {
    await send("POST", "sign-in", { name: name.trim(), password });
    location.replace(`./${location.hash}`);
  } catch (error) {
    form.querySelector(".fault").textContent = error.fields?.name ? "The name or the password is wrong." : error.message;
  }
};
