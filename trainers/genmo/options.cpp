#include "trainers/genmo/options.h"

#include <cmath>

#include "trainers/core/log.h"

namespace kinema::genmo {
namespace {

using trainers::Settings;

void add_share(Settings& s, const std::string& key, double& value, const char* help) {
  s.add(key, value, help).at_least(0).below(std::nextafter(1.0, 2.0));
}

void declare_model(Settings& s, ModelConfig& c) {
  s.add("model.latent_dim", c.latent_dim, "the transformer's width").at_least(2);
  s.add("model.num_layers", c.num_layers, "the transformer's blocks of self-attention").at_least(1).below(1e4);
  s.add("model.num_heads", c.num_heads, "the heads of self-attention and of attention to text").at_least(1);
  s.add("model.mlp_ratio", c.mlp_ratio, "the hidden units of a block, over the width").above(0);
  s.add("model.dropout", c.dropout, "the probability of dropout in the blocks and the embedders").at_least(0).below(1);
  s.add("model.max_len", c.max_len, "the frames that one frame attends to").at_least(2).below(4097);
  s.add("model.avgbeta", c.avgbeta, "a sequence has one shape, the mean of its frames'");
  s.add("model.encode_text", c.encode_text, "the model reads text");
  s.add("model.text_encoder_mode", c.text_encoder_mode, "the layers that attend to text: all, first, every_N or none");
  s.add("model.encoded_text_dim", c.encoded_text_dim, "the width of the text encoder").at_least(1);
  s.add("model.max_text_len", c.max_text_len, "the tokens that a text is padded or cut to").at_least(1).below(5001);
  s.add("model.use_text_pos_enc", c.use_text_pos_enc, "tokens get a code for their position");
  add_share(s, "model.text_mask_prob", c.text_mask_prob, "the share of training clips that lose their text");
  s.add("model.in_attr", c.in_attr,
        "the conditions: any of obs, f_cliffcam, f_imgseq, f_cam_angvel, encoded_music and encoded_audio");
  s.add("model.imgseq_dim", c.imgseq_dim, "the width of the image features").at_least(1);
  s.add("model.encoded_music_dim", c.encoded_music_dim, "the width of the music features").at_least(1);
  s.add("model.audio_channels", c.audio_channels, "the channels of the audio encoder's three stages")
      .length(3)
      .at_least(1);
  s.add("model.use_cond_exists_as_input", c.use_cond_exists_as_input, "the model is told which conditions are there");
  s.add("model.normalize_cam_angvel", c.normalize_cam_angvel, "the camera's turn is standardised");
  s.add("model.train_modes", c.train_modes, "what each clip trains: regression, diffusion or both");
  s.add("model.regression_only", c.regression_only, "estimate in one pass, without diffusion");
}

void declare_compat(Settings& s, Compat& c, DataOptions& data) {
  s.add("endecoder.clip_std", c.clip_std, "deviations under 1 are raised to 1; the legacy branch: false");
  s.add("compat.local_vel_transpose", c.local_vel_transpose, "velocity is in the body's axes; the main branch: false");
  s.add("compat.gv_y_up", c.gv_y_up, "the gravity-view frame has y up; the legacy branch: false");
  s.add("compat.incam_only_from", c.incam_only_from, "the first channel that 3DPW leaves out; the legacy branch: 142")
      .at_least(0)
      .below(kChannels + 1);
  s.add_choice("compat.focal_rule", data.focal_rule, {"fov", "fullframe"},
               "how made-up cameras get their focal length; the legacy branch: fullframe");
  s.add("compat.zero_pad_text_clips", data.zero_pad_text_clips, "HumanML3D is padded with zeros; the authors: true");
  s.add("compat.rich_neutral_truth", data.rich_neutral_truth, "RICH's truth ignores gender; the main branch: true");
}

void declare_spans(Settings& s, const std::string& table, SpanMask& c) {
  add_share(s, table + ".drop_prob", c.drop_prob, "the share of clips that have spans of hidden keypoints");
  s.add(table + ".max_num_drops", c.max_num_drops, "the most spans in a clip").at_least(1).below(1e3);
  s.add(table + ".min_drop_nframes", c.min_drop_nframes, "the frames of the shortest span").at_least(1);
  s.add(table + ".max_drop_nframes", c.max_drop_nframes, "the frames of the longest span").at_least(1);
}

void declare_masks(Settings& s, MaskConfig& c) {
  declare_spans(s, "mask_cfg", c.whole_body);
  declare_spans(s, "body_mask_cfg", c.joints);
  add_share(s, "body_mask_cfg.joint_drop_prob", c.joints.joint_drop_prob, "the share of keypoints that a span hides");
  add_share(s, "condition_mask.mask_img_prob", c.mask_img_prob,
            "the share of clips with text or sound that lose their video");
  add_share(s, "condition_mask.mask_cam_prob", c.mask_cam_prob,
            "the share of clips with text or sound that lose their camera");
  add_share(s, "condition_mask.music_mask_prob", c.music_mask_prob, "the share of clips that lose their music");
  add_share(s, "condition_mask.audio_mask_prob", c.audio_mask_prob, "the share of clips that lose their speech");
  add_share(s, "condition_mask.uncond_prob", c.uncond_prob,
            "the share of frames that lose each condition but the keypoints");
  s.add("condition_mask.regression_no_img_mask", c.regression_no_img_mask, "regression always keeps the video");
}

void declare_loss(Settings& s, LossConfig& c) {
  s.add("loss.simple", c.simple, "the weight of the encoded motion's error").at_least(0);
  s.add("loss.cr_j3d", c.cr_j3d, "the weight of the joints' error, relative to the root").at_least(0);
  s.add("loss.transl_c", c.transl_c, "the weight of the error in the body's scale and offset in its box").at_least(0);
  s.add("loss.j2d", c.j2d, "the weight of the projected joints' error").at_least(0);
  s.add("loss.cr_verts", c.cr_verts, "the weight of the vertices' error, relative to the hips").at_least(0);
  s.add("loss.verts2d", c.verts2d, "the weight of the projected vertices' error").at_least(0);
  s.add("loss.shape_loss", c.shape_loss, "the weight of the shape coefficients' error").at_least(0);
  s.add("loss.transl_w", c.transl_w, "the weight of the error in the path through the world").at_least(0);
  s.add("loss.static_conf_bce", c.static_conf_bce, "the weight of the contacts' cross-entropy").at_least(0);
  s.add("loss.vel_thr", c.vel_thr, "a joint that is slower than this, in m/s, is in contact").at_least(0);
}

void declare_data(Settings& s, DataOptions& c) {
  s.add("data.path", c.path, "the authors' folder, or one of your own clips or BVH files; none: inputs");
  s.add("data.generate", c.generate, "without a path, make up walks for the set `own`");
  s.add("data.train_sets", c.train_sets,
        "the sets to train on: any of amass, bedlam, h36m, 3dpw, aistpp, beat2, humanml3d, 3dpw_occ and own");
  s.add("data.test_sets", c.test_sets, "the sets to score: any of emdb1, emdb2, 3dpw, rich and own");
  s.add("data.held_out", c.held_out,
        "the test clips of the set `own`, as names or globs; none: its test/ or val/, or a tenth");
  s.add("data.motion_frames", c.motion_frames, "the frames of a training clip").at_least(2).below(1e4);
  s.add("data.repeats", c.repeats, "how often an epoch takes each item").at_least(1).below(1e6);
  s.add("data.mirror", c.mirror, "in the set `own`, mirror half of the clips that have only motion");
  s.add_choice("data.cam_augmentation", c.camera, {"v11", "static"}, "the camera that films AMASS and bare motion");
  s.add("data.bvh_scale", c.bvh_scale, "metres in a BVH file's unit; 0: judge by the legs").at_least(0);
  s.add_choice("body.model", c.body, {"smplx", "simple"}, "the body model; simple is built in, and needs no licence");
  s.add("body.path", c.body_path, "the body models and regressors; none: checkpoints/body_models in data.path");
}

void declare_sampling(Settings& s, SamplingConfig& c, SampleOptions& sample) {
  s.add("sampling.gen_only_test_timestep_respacing", c.respacing, "the steps of DDIM, as N or ddimN");
  add_share(s, "sampling.ddim_eta", c.ddim_eta, "DDIM's eta: how much fresh noise each step adds");
  s.add("sampling.use_cfg_sampler_for_gen", c.use_cfg_sampler_for_gen,
        "use classifier-free guidance toward the text and the sound");
  s.add("sampling.guidance_param", c.guidance_param, "the scale of classifier-free guidance");
  s.add("sampling.flip_test", c.flip_test, "average with a pass on the mirrored video, where there is one");
  s.add("sampling.keypoint_threshold", c.keypoint_threshold, "the confidence above which a keypoint is visible");

  s.add("sample.input", sample.input, "an .npz of conditions: keypoints, boxes, camera, features or embedded text");
  s.add("sample.prompt", sample.prompt, "text, or several with their seconds: '0-3: walks | 3-6: sits down'");
  s.add("sample.text_model", sample.text_model, "the Hugging Face folder of the T5 model that the weights expect");
  s.add("sample.audio", sample.audio, "a WAV file of speech");
  s.add("sample.music", sample.music, "a .npy file of music features, a row for each frame");
  s.add("sample.frames", sample.frames, "the frames to sample; 0: as many as the conditions have")
      .at_least(0)
      .below(1e7);
  s.add("sample.clip", sample.clip, "without other conditions, the test sequence to estimate; none: the first");
  s.add("sample.video_size", sample.video_size, "pixels along a side of the video").at_least(16).below(4096);
  s.add("sample.video_frames", sample.video_frames, "the most frames that the video shows").at_least(1);
}

}  // namespace

void Options::declare(Settings& s) {
  declare_model(s, model);
  declare_compat(s, compat, data);
  s.add_choice("diffusion.noise_schedule", noise_schedule, {"cosine", "linear"},
               "the schedule of the noise over the 1,000 timesteps");
  declare_masks(s, masks);
  declare_loss(s, loss);
  declare_data(s, data);
  data.on_note = trainers::note_once;
  s.add("sampling.postproc", postproc, "correct contacts, with inverse kinematics; auto: except during training");
  declare_sampling(s, sampling, sample);
  s.add("eval.worst", worst, "how many of each set's worst sequences to name").at_least(0);
  s.add("eval.mean_pose", scores_mean_pose,
        "also score the mean training pose of the set `own`, given the true orientation and shape");
}

void Options::check() const {
  const auto& modes = model.train_modes;
  const auto uses = [&](const char* mode) {
    return std::find(modes.begin(), modes.end(), mode) != modes.end() ? 1 : 0;
  };
  require(!modes.empty() && uses("regression") + uses("diffusion") == std::ssize(modes),
          "model.train_modes must be regression, diffusion or both");
  require(uses("diffusion") == 1 || model.regression_only,
          "model.train_modes has no diffusion, so set model.regression_only=true");
  for (const SpanMask& spans : {masks.whole_body, masks.joints}) {
    require(spans.min_drop_nframes <= spans.max_drop_nframes, "min_drop_nframes (", spans.min_drop_nframes,
            ") is more than max_drop_nframes (", spans.max_drop_nframes, ")");
  }
  sampling.timesteps();
}

ClipMaker Options::clip_maker(const Bodies& bodies) const {
  return {data,
          {.imgseq_dim = model.takes("f_imgseq") ? model.imgseq_dim : 0,
           .music_dim = model.takes("encoded_music") ? model.encoded_music_dim : 0,
           .text_dim = model.encode_text ? model.encoded_text_dim : 0,
           .text_length = model.max_text_len,
           .has_audio = model.takes("encoded_audio"),
           .has_flipped = sampling.flip_test,
           .gv_y_up = compat.gv_y_up},
          bodies};
}

}  // namespace kinema::genmo
