// <ct-viewer>: a slice before and after, and a difference image. It depends on nothing else.
// schema.py describes the scenes and results that it takes.

customElements.define("ct-viewer", class extends HTMLElement {
  static #LAYOUT = `
    <div class="controls">
      <label>Image <select name="scene"></select></label>
      <label>Window <select name="window"></select></label>
      <label>Left <select name="left"><option value="input">Input<option value="reference">Reference</select></label>
      <label>Difference <select name="difference">
        <option value="removed">What was removed<option value="error">Error that is left
      </select></label>
      <label class="models">Model <input name="model" type="range" min="0"><output></output></label>
    </div>
    <p class="fault" role="alert"></p>
    <div class="panels">
      <figure>
        <div class="frame">
          <canvas class="pair" role="img" aria-label="Before and after"></canvas>
          <span class="tag left"></span><span class="tag right"></span><span class="divider"></span>
          <input class="split" name="split" type="range" min="0" max="1" step="0.01" value="0.5" aria-label="Divider">
        </div>
        <figcaption></figcaption>
      </figure>
      <figure>
        <div class="frame"><canvas class="difference" role="img" aria-label="Difference"></canvas></div>
        <figcaption></figcaption>
      </figure>
    </div>`;

  #scenes;
  #models;
  #resultOf;
  #shown;
  #loading = false;

  // resultOf(scene, model) takes two indices, and resolves to a result.
  show(scenes, models, resultOf, start = models.length - 1) {
    [this.#scenes, this.#resultOf] = [scenes, resultOf];
    this.innerHTML = this.constructor.#LAYOUT;
    this.#field("scene").append(...scenes.map((scene) => new Option(scene.name)));
    this.#field("window").append(...Object.keys(scenes[0].windows).map((name) => new Option(name)));
    this.#models = undefined;
    this.setModels(models);
    this.#field("model").value = start;
    this.oninput = ({ target }) => (["scene", "model"].includes(target.name) ? this.#load() : this.#draw());
    return this.#load();
  }

  // For a list that has grown. The slider stays on its model, where that is still there.
  setModels(models) {
    const slider = this.#field("model");
    const before = this.#models?.[slider.value];
    const at = models.indexOf(before);
    this.#models = models;
    Object.assign(slider, { max: models.length - 1, value: at < 0 ? models.length - 1 : at });
    if (at < 0 && before) this.#load();
  }

  #field(name) {
    return this.querySelector(`[name=${name}]`);
  }

  // One request at a time, so that a dragged slider asks only for where it is now.
  async #load() {
    const wanted = () => [this.#field("scene").selectedIndex, this.#models[this.#field("model").value]];
    this.querySelector("output").textContent = wanted()[1];
    if (this.#loading) return;
    this.ariaBusy = this.#loading = true;
    const [index, model] = wanted();
    try {
      const [scene, result] = [this.#scenes[index], await this.#resultOf(index, this.#models.indexOf(model))];
      const [input, reference, output] = await Promise.all([scene.input, scene.reference, result.output].map(this.#plane));
      this.#shown = { scene, psnr: result.psnr, input, reference, output };
      this.querySelector(".fault").textContent = "";
      this.#draw();
    } catch (error) {
      this.querySelector(".fault").textContent = error.message;
    }
    this.ariaBusy = this.#loading = false;
    if (String(wanted()) !== String([index, model])) await this.#load();
  }

  async #plane(text) {
    const packed = new Blob([Uint8Array.from(atob(text), (character) => character.charCodeAt(0))]);
    return new Int16Array(await new Response(packed.stream().pipeThrough(new DecompressionStream("deflate"))).arrayBuffer());
  }

  #draw() {
    if (!this.#shown) return;
    const { scene, psnr, input, reference, output } = this.#shown;
    const [low, high] = scene.windows[this.#field("window").value];
    const split = this.#field("split").valueAsNumber;
    const showsInput = this.#field("left").value === "input";
    const left = showsInput ? input : reference;
    this.#paint(".pair", low, high, (at) => (at % scene.columns < split * scene.columns ? left : output)[at]);
    const removed = this.#field("difference").value === "removed";
    const [first, second] = removed ? [input, output] : [output, reference];
    const reach = (high - low) / 4;
    this.#paint(".difference", -reach, reach, (at) => first[at] - second[at]);

    this.querySelector(".divider").style.left = `${100 * split}%`;
    this.querySelector(".tag.left").textContent = showsInput ? `Input, ${scene.input_psnr.toFixed(1)} dB` : "Reference";
    this.querySelector(".tag.right").textContent = `Denoised, ${psnr.toFixed(1)} dB`;
    const [pair, difference] = this.querySelectorAll("figcaption");
    const scored = Object.values(scene.windows)[0].join("..");
    pair.textContent = `Shown at ${low}..${high} ${scene.unit}. PSNR is against ${scene.reference_name}, on ${scored} ${scene.unit}.`;
    difference.textContent = removed
      ? `Input minus denoised, at ±${reach} ${scene.unit}. It should hold noise, and no anatomy.`
      : `Denoised minus reference, at ±${reach} ${scene.unit}. The reference's own noise is in it too.`;
  }

  #paint(selector, low, high, valueAt) {
    const { rows, columns, step } = this.#shown.scene;
    const image = new ImageData(columns, rows);
    for (let at = 0; at < rows * columns; at++) {
      image.data[4 * at] = image.data[4 * at + 1] = image.data[4 * at + 2] = (255 * (step * valueAt(at) - low)) / (high - low);
      image.data[4 * at + 3] = 255;
    }
    Object.assign(this.querySelector(selector), { width: columns, height: rows }).getContext("2d").putImageData(image, 0, 0);
  }
});
