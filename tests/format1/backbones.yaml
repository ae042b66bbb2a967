# Arguments of load_backbone, and the fingerprint of its features.
timm_resnet:
  arguments: {model: exports/timm_resnet}
  features:
    shape: [1, 16, 2, 2]
    means: [0.003592361, 0.0, 0.12517817, 0.025221275, 0.15338643, 0.046370097, 0.081709631, 0.10550165, 0.049834646,
      0.29464602, 0.076270439, 0.12019013]
torchvision:
  arguments: {model: exports/torchvision}
  features:
    shape: [1, 512, 1, 1]
    means: [12.69883, 14.392432, 12.804507, 14.444945, 14.592082, 13.685974, 14.396674, 13.166605, 13.584587, 12.831585,
      14.788872, 13.957561]
detectron2:
  arguments: {model: exports/detectron2}
  features:
    shape: [1, 512, 1, 1]
    means: [12.69883, 14.392432, 12.804507, 14.444945, 14.592082, 13.685974, 14.396674, 13.166605, 13.584587, 12.831585,
      14.788872, 13.957561]
pixpro:
  arguments: {model: stopped/pixpro}
  features:
    shape: [1, 16, 2, 2]
    means: [0.003592361, 0.0, 0.12517817, 0.025221275, 0.15338643, 0.046370097, 0.081709631, 0.10550165, 0.049834646,
      0.29464602, 0.076270439, 0.12019013]
selfpatch:
  arguments: {model: stopped/selfpatch}
  features:
    shape: [1, 8, 4, 4]
    means: [0.11678931, -0.17271219, 0.24781595, -0.11624137, -0.13294485, 0.18899107, 0.18904585, -0.13365626, -0.38828713,
      -0.083697416, 0.008783048, -0.035340969]
soco:
  arguments: {model: stopped/soco}
  features:
    shape: [1, 16, 2, 2]
    means: [13.191525, 1.6548443, 13.080737, 15.721318, 5.1588717, 6.9490118, 7.2019606, 5.432723, 1.8683121, 10.179916,
      7.081964, 2.9872386]
teacher:
  arguments: {model: stopped/pixpro, teacher: true}
  features:
    shape: [1, 16, 2, 2]
    means: [0.026341321, 0.095172204, 0.0, 0.0, 0.0, 0.10839548, 0.10382771, 0.12823391, 0.0, 0.0, 0.0, 0.0]
best:
  arguments: {model: stopped/pixpro, checkpoint: best}
  features:
    shape: [1, 16, 2, 2]
    means: [0.0, 0.0, 0.10352071, 0.017366918, 0.14441702, 0.025708595, 0.062432963, 0.099909462, 0.047441352, 0.26343155,
      0.07903222, 0.074619964]
timm_vit:
  arguments: {model: exports/timm_vit}
  features:
    shape: [1, 8, 4, 4]
    means: [0.11678931, -0.17271219, 0.24781595, -0.11624137, -0.13294485, 0.18899107, 0.18904585, -0.13365626, -0.38828713,
      -0.083697416, 0.008783048, -0.035340969]
